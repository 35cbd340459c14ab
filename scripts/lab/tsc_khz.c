// SPDX-License-Identifier: GPL-2.0
/* Prints the frequency of the host's time stamp counter, which an emulated guest shares. */

#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

struct reading {
	double ticks;
	double ms;
};

/* Of many readings, returns the one in which the two clocks were read closest together. */
static struct reading read_clocks(void)
{
	unsigned long long before, gap, least = -1ULL;
	struct reading best = {};
	struct timespec now;

	for (int i = 0; i < 100; i++) {
		before = __rdtsc();
		clock_gettime(CLOCK_MONOTONIC_RAW, &now);
		gap = __rdtsc() - before;
		if (gap < least) {
			least = gap;
			best = (struct reading){ before, now.tv_sec * 1e3 + now.tv_nsec / 1e6 };
		}
	}
	return best;
}

int main(void)
{
	struct reading start = read_clocks(), end;

	usleep(20000);
	end = read_clocks();
	printf("%.0f\n", (end.ticks - start.ticks) / (end.ms - start.ms));
	return 0;
}
