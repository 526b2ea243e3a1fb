/* The hooks on _exit(), which runs no destructor. A card would still finish what it was given. */
#include <stdlib.h>
#include <unistd.h>

#include "client/exit.h"
#include "shim/symbols.h"

DECLARE_HIDDEN(_exit);

EXPORT void _exit(int status)
{
	finish_work();
	HIDDEN(_exit)(status);
	__builtin_unreachable();
}

EXPORT void _Exit(int status)
{
	_exit(status);
}
