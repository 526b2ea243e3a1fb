/* The hooks on _exit(), which runs no destructor. A card would still finish what it was given. */
#include <stdlib.h>
#include <unistd.h>

#include "device/card.h"
#include "device/gpu.h"
#include "mlx5/doorbells.h"
#include "shim/symbols.h"

DECLARE_HIDDEN(_exit);

EXPORT void _exit(int status)
{
	doorbells_answer_at_exit();
	gpu_finish_at_exit();
	card_finish_at_exit();
	HIDDEN(_exit)(status);
	__builtin_unreachable();
}

EXPORT void _Exit(int status)
{
	_exit(status);
}
