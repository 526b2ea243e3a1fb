/* One XRC connection, whose receive QP delivers to the SRQs of two engines. One may be removed. */
#pragma once

/* A whole life, on a wire of its own that loses, repeats and reorders packets. */
void xrc_simulate(void);
