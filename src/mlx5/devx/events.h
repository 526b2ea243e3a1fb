/* Events of DevX objects, which go to the channels that have subscribed to them. */
#pragma once
#include "mlx5/devx/command.h"

/* It may be called under a lane's lock. An object of the verbs has no subscribers. */
void devx_raise(struct object *object, enum event_number number, struct wakeups *wakeups);
/* The card's number for an asynchronous event of a QP or of an SRQ. */
enum event_number event_number_of(enum ibv_event_type type);
/* The object has been made. */
void devx_allow_subscriptions(struct mlx5dv_devx_obj *handle);
/* The object is about to end. */
void devx_unsubscribe(struct mlx5dv_devx_obj *handle);
