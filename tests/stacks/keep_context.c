/*
 * A preload that keeps libiscsi from freeing a context. Over iSER it does so without ending the
 * context's event thread, which crashes if it has been waiting for a core since the connect. The
 * call that is left out makes no RDMA call.
 */
struct iscsi_context;

int iscsi_destroy_context(struct iscsi_context *context);
int iscsi_destroy_context(struct iscsi_context *context)
{
	(void)context;
	return 0;
}
