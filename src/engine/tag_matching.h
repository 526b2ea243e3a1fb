/*
 * What a QP with a tag matching SRQ does with a SEND. The message begins with a header that has its
 * tag. If a posted tag matches, the rest goes into that tag's buffer. If the header asks for a
 * rendezvous, the QP READs the data into the buffer itself, and then sends a FIN. Any other message
 * goes whole into an ordinary receive.
 */
#pragma once

#include "engine/state.h"

#define TAG_HEADER_SIZE 16
/* That header, and the address, rkey and length of the data. A FIN has the same. */
#define RENDEZVOUS_SIZE 32
/* A request for a rendezvous may be this long, with the sender's own bytes. */
#define MAX_RENDEZVOUS_HEADER 64
/* The depth of such a QP's send queue. A rendezvous takes two entries. */
#define RENDEZVOUS_WQES 64

enum tag_outcome {
	TAG_RECEIVE,   /* resp.recv is the buffer to fill */
	TAG_DONE,      /* the message was a rendezvous, and needs nothing more */
	TAG_NOT_READY, /* there is no receive for it, or no room for its rendezvous */
};

/* For a message's first packet. If its header is not to be received, `packet` loses that. */
enum tag_outcome tags_begin(struct qp *qp, struct packet *packet);
/* The same for one that comes again, because the copy into the buffer that it has got was pending.
 */
enum tag_outcome tags_resume(const struct qp *qp, struct packet *packet);
