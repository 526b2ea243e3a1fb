/* What `run`, `env` and `lab` all do before a program starts. */
#pragma once
#include <stdbool.h>

/*
 * Reads the settings, and sets the variables that give a program the device. With `opens_host`, it
 * first tries the interfaces that they name. Returns an exit status, after a line unless it is 0.
 */
int launch_prepare(bool opens_host);
