/* Starting a command on one of a lab's hosts, or on all: `urnic on`, and the lab's own command. */
#pragma once

/* Runs it on node1, and torchrun on each host. Returns an exit status, if it returns. */
int on_first_host(char **command);
