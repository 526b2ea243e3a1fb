#include "agent/restore.h"

#include "agent/clients.h"
#include "agent/endpoints.h"
#include "agent/lanes.h"
#include "agent/ports.h"
#include "agent/umads.h"
#include "agent/vault.h"

int restore_state(void)
{
	int err = (vault_fd() < 0 ? vault_create() : 0) ?: ledger_open() ?: lanes_init();

	if (err)
		return err;
	endpoints_init();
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
