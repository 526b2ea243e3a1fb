/*
 * A raw packet QP sends frames to others and to an RSS QP, while flow rules come and go. The model
 * knows what it put into each frame and each rule, and so parses and masks nothing.
 */
#pragma once

void flows_simulate(void);
