/* Running a lane: what a post, a poll and the progress thread each make its engine and links do. */
#pragma once

#include "abi/shared_state.h"
#include "link/link.h"

struct lane;
struct qp;

/* Whether its device has failed, or it is a parent process's. Its QPs then take no more work. */
bool lane_is_dead(const struct lane *lane);

/*
 * Posting. Between lane_begin_post() and either of its ends the caller has the QP's queues to
 * itself, and may neither wait nor allocate.
 */
void lane_begin_post(struct lane *lane);
/* Takes what has arrived, as a card would have done long before this post. */
void lane_take_arrivals(struct lane *lane);
/* If anything was `posted`, it rings the doorbell: the engine sends what it can at once. */
void lane_end_post_send(struct lane *lane, struct qp *qp, bool posted);
void lane_end_post_recv(struct lane *lane, struct qp *qp);

/* These take the lock themselves. */

/* One step for a polling thread. Never waits. Returns whether there was anything to do, and sets
 * *yield if the thread should give its core away for a moment. */
bool lane_poll(struct lane *lane, bool *yield);
/* The program is about to wait for an event, so the progress thread must take over. */
void lane_hand_over(struct lane *lane);
/* The opposite: a thread is about to poll it, so senders need wake nobody. */
void lane_take_over(struct lane *lane);
/* Takes what lies in the rings. Senders count on that after an event, and after a CQ is armed.
 * Returns whether there was anything. */
bool lane_catch_up(struct lane *lane);

/* The rest are for this folder, and need the lane's lock. */

/*
 * Receives, runs timers and transmits. Returns how much there was to do. A caller that will not be
 * back at once says `thorough`; otherwise only some runs read the clock.
 */
unsigned int lane_run(struct lane *lane, bool thorough);
/* The same, and reads the sockets even if no QP uses them. */
unsigned int lane_run_sockets(struct lane *lane);
/* Runs until what had arrived before the call is taken. */
void lane_drain(struct lane *lane);
/* Ends any change that a program's thread made to the engine: sends what it has made ready. */
void lane_kick(struct lane *lane);
/* The same, and releases the lock. */
void lane_end_change(struct lane *lane);

/*
 * Revokes these references, and returns once no peer is in a copy of that memory. It releases the
 * lock while it waits.
 */
void lane_revoke(struct lane *lane, struct revocation revocation);
/* The same for all of a QP's, and for its copies to GPU memory. */
void lane_revoke_qp(struct lane *lane, struct qp *qp);
/* The same for the copies to GPU memory of all QPs. What has waited for them has then happened. */
void lane_await_copies(struct lane *lane);

/* Asks peers and the kernel to wake the progress thread, or to leave it alone. */
void lane_set_attention(struct lane *lane, enum attention attention);

/* The number of QPs for which lane_uses_network() is true has changed. */
void lane_count_network(struct lane *lane, int change);
