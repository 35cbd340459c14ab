# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What no kernel log may hold, as an extended regular expression. The selftests look for it after
# each case, and whatever starts a guest for them may look for it in the log of the whole boot.

kernel_complaint='WARNING:|BUG:|BUG [^ ]+ \(|kernel BUG|Oops|Kernel panic|UBSAN:|general protection'
kernel_complaint+='|INFO: (task .* blocked|rcu.* stall|trying to register)|blocked for more'
kernel_complaint+='|rust_kernel: panicked|refcount_t:|leaked|already exists in kmem'
