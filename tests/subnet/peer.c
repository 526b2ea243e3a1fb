/*
 * One end of a checked transfer between two hosts: peer DIRECTORY NAME OTHER [KEY=NUMBER]...
 * The two meet through files. The end called `a` WRITEs and READs back until DIRECTORY/stop exists,
 * or with ud=1 sends one datagram. Each prints what it sees, a line at a time.
 */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE 65536
#define QKEY 0x1234
#define must(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

static struct card {
	union ibv_gid gid;
	uint64_t address;
	uint32_t lid, qpn, rkey;
} own, other;

static char **words;
static struct ibv_context *context;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static uint8_t buffer[2 * SIZE];

static int option(const char *key, int otherwise)
{
	for (char **word = words + 4; *word; word++)
		if (!strncmp(*word, key, strlen(key)) && (*word)[strlen(key)] == '=')
			return (int)strtol(*word + strlen(key) + 1, NULL, 0);
	return otherwise;
}

static const char *path(const char *name, const char *suffix)
{
	static char text[PATH_MAX];

	snprintf(text, sizeof(text), "%s/%s%s", words[1], name, suffix);
	return text;
}

static void meet(const char *step)
{
	int fd = open(path(words[2], step), O_WRONLY | O_CREAT, 0600);

	must(write(fd, &own, sizeof(own)) == sizeof(own) && !close(fd));
	for (ssize_t got = 0; got != sizeof(other); usleep(2000)) {
		fd = open(path(words[3], step), O_RDONLY);
		got = read(fd, &other, sizeof(other));
		close(fd);
	}
}

static struct ibv_ah_attr path_to_other(int bits)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = other.gid, .flow_label = 0x12345, .hop_limit = 9 },
		.dlid = (uint16_t)(other.lid + bits),
		.sl = (uint8_t)option("sl", 0),
		.src_path_bits = (uint8_t)bits,
		.is_global = (uint8_t)option("grh", 0),
		.port_num = 1
	};
}

static void connect_qp(bool ud)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .path_mtu = IBV_MTU_4096,
				    .path_mig_state = IBV_MIG_REARM,
				    .qkey = QKEY,
				    .dest_qp_num = other.qpn,
				    .qp_access_flags =
					    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
				    .ah_attr = path_to_other(option("bits", 0)),
				    .alt_ah_attr = path_to_other(option("alt", 0)),
				    .pkey_index = (uint16_t)option("pkey", 0),
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .port_num = 1,
				    .alt_port_num = 1,
				    .timeout = (uint8_t)option("timeout", 20),
				    .alt_timeout = 20,
				    .retry_cnt = 7 };

	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				    (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	attr.qp_state = IBV_QPS_RTR;
	must(!ibv_modify_qp(
		qp, &attr,
		IBV_QP_STATE | (ud ? 0
				   : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)));
	attr.qp_state = IBV_QPS_RTS;
	must(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN |
				    (ud ? 0
					: IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						     IBV_QP_MAX_QP_RD_ATOMIC)));
	if (option("alt", -1) >= 0)
		must(!ibv_modify_qp(qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
}

static void show_changes(void)
{
	static enum ibv_mig_state shown;
	struct ibv_async_event event;
	struct ibv_qp_attr attr;

	while (!ibv_get_async_event(context, &event)) {
		printf("event: %s\n", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
	must(!ibv_query_qp(qp, &attr, IBV_QP_PATH_MIG_STATE, &(struct ibv_qp_init_attr){ 0 }));
	if (attr.path_mig_state != shown && attr.path_mig_state != IBV_MIG_REARM)
		printf("%s, with path bits %u\n",
		       attr.path_mig_state == IBV_MIG_ARMED ? "armed" : "migrated",
		       attr.ah_attr.dlid - other.lid);
	shown = attr.path_mig_state;
}

static struct ibv_wc complete(void)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		usleep(200);
	if (wc.status) {
		printf("failed: %s\n", ibv_wc_status_str(wc.status));
		exit(1);
	}
	return wc;
}

static void carry_out(enum ibv_wr_opcode opcode, const uint8_t *bytes)
{
	struct ibv_sge sge = { (uintptr_t)bytes, opcode == IBV_WR_SEND ? 4096 : SIZE, mr->lkey };
	struct ibv_ah_attr address = path_to_other(option("bits", 0));
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .wr.rdma = { other.address, other.rkey } },
			   *bad;

	if (opcode == IBV_WR_SEND) {
		wr.wr.ud.ah = ibv_create_ah(qp->pd, &address);
		wr.wr.ud.remote_qpn = other.qpn;
		wr.wr.ud.remote_qkey = QKEY;
	}
	must(!ibv_post_send(qp, &wr, &bad));
	complete();
}

static void transfer(void)
{
	for (unsigned int round = 1; round == 1 || access(path("stop", ""), F_OK); round++) {
		for (size_t i = 0; i < SIZE; i++)
			buffer[i] = (uint8_t)(i * 7 + (i >> 8) + round);
		carry_out(IBV_WR_RDMA_WRITE, buffer);
		carry_out(IBV_WR_RDMA_READ, buffer + SIZE);
		must(!memcmp(buffer, buffer + SIZE, SIZE));
		show_changes();
		printf("round %u\n", round);
	}
}

static void take_datagram(void)
{
	struct ibv_wc wc = complete();
	const struct ibv_grh *grh = (const void *)buffer;

	printf("datagram: %u bytes, from path bits %u to %u, SL %u, GRH %d\n", wc.byte_len - 40,
	       wc.slid - other.lid, wc.dlid_path_bits, wc.sl,
	       wc.wc_flags & IBV_WC_GRH && !memcmp(&grh->sgid, &other.gid, 16) &&
		       !memcmp(&grh->dgid, &own.gid, 16) &&
		       (be32toh(grh->version_tclass_flow) & 0xfffff) == 0x12345);
}

int main(int argc, char **argv)
{
	struct ibv_port_attr port;
	struct ibv_recv_wr *bad;

	must(argc >= 4);
	words = argv;
	setlinebuf(stdout);
	context = ibv_open_device(ibv_get_device_list(NULL)[option("device", 0)]);
	must(context && !ibv_query_port(context, 1, &port) &&
	     !ibv_query_gid(context, 1, 0, &own.gid));
	fcntl(context->async_fd, F_SETFL, O_NONBLOCK);

	bool ud = option("ud", 0), leads = !strcmp(words[2], "a");
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);

	mr = ibv_reg_mr(pd, buffer, sizeof(buffer),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
							   .recv_cq = cq,
							   .cap = { 2, 2, 1, 1 },
							   .qp_type = ud ? IBV_QPT_UD : IBV_QPT_RC,
							   .sq_sig_all = 1 });
	must(mr && qp);
	own = (struct card){ own.gid, (uintptr_t)buffer, port.lid, qp->qp_num, mr->rkey };
	meet(".card");
	connect_qp(ud);
	must(!ibv_post_recv(qp,
			    &(struct ibv_recv_wr){ .sg_list = &(struct ibv_sge){ (uintptr_t)buffer,
										 SIZE, mr->lkey },
						   .num_sge = 1 },
			    &bad));
	meet(".ready");
	if (leads && ud)
		carry_out(IBV_WR_SEND, buffer);
	else if (leads)
		transfer();
	else if (ud)
		take_datagram();
	for (; !leads && !ud && access(path("a", ".done"), F_OK); usleep(5000))
		show_changes();
	meet(".done");
	show_changes();
	puts("passed");
	return 0;
}
