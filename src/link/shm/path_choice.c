/* A trial of both paths, lap by lap. */
#include "link/shm/path_choice.h"

/* The ring must save this part of the time, since references leave the cores more to spare. */
#define MARGIN_DIVISOR 16

/* What was queued before a change still comes the old way, and so do all short messages. */
static bool lap_counts(const struct path_choice *choice)
{
	return choice->began &&
	       (choice->ring ? !choice->referred : choice->referred > choice->bytes / 4 * 3);
}

void path_choice_lap(struct path_choice *choice, nanos now)
{
	nanos *best = choice->best;

	if (lap_counts(choice)) {
		nanos time = MIN(now - choice->began, SECOND) * PATH_LAP / choice->bytes;

		/* The fastest lap is the one that a pause of the programs has spoiled least. */
		if (!(choice->laps++ % PATH_LAPS) || time < best[choice->ring])
			best[choice->ring] = time;
	}
	choice->bytes = choice->referred = 0;
	choice->began = now;
	choice->ring = choice->laps >= PATH_LAPS;
	if (choice->laps == 2 * PATH_LAPS)
		*choice =
			(struct path_choice){ .ring = best[1] < best[0] - best[0] / MARGIN_DIVISOR,
					      .received = PATH_FIRST_REST - PATH_REST };
}
