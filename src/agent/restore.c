/* Starts each part of the agent, in the order in which their state depends on each other. */
#include "agent/restore.h"

#include "agent/clients.h"
#include "agent/cm/endpoints.h"
#include "agent/core/lanes.h"
#include "agent/core/ports.h"
#include "agent/core/qp1.h"
#include "agent/core/vault.h"
#include "agent/mad/dispatch.h"
#include "agent/mad/umads.h"

int restore_state(void)
{
	int err = (vault_fd() < 0 ? vault_create() : 0) ?: ledger_open() ?: lanes_init();

	if (err)
		return err;
	endpoints_init();
	qp1_init((struct qp1_receivers){ endpoints_receive, mads_receive });
	ports_restore();
	clients_restore();
	lanes_restore();
	endpoints_restore();
	umads_restore();
	vault_close_unclaimed();
	ports_end_restoring();
	/* Those that died with the last agent free their ports before anyone can ask for them. */
	clients_run();
	return 0;
}
