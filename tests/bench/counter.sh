# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # scripts/lab/build.sh sets the rest.
#
# For host scripts that run a guest under count.c.

# with_counter DIRECTORY COMMAND...
# Has the guest of COMMAND counted. That has to share DIRECTORY, which is in the cache.
with_counter() {
	in_root cc -O2 -Wall -Werror -shared -fPIC -o "$1/count.so" "$top/tests/bench/count.c"
	SRPT_COUNTS=$1 SRPT_PLUGIN=$1/count.so,dir=$1 "${@:2}"
}
