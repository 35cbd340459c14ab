# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Reads the log of a test.

# count_cases LOG STATUS
# Prints "PASSED FAILED" for a log. Skipped, ignored and missing cases have failed.
count_cases() {
	awk -v status="$2" '
		/^1\.\.[0-9]+$/ { planned += substr($0, 4) }
		/^ok [0-9]/ { if (toupper($0) ~ /# (SKIP|TODO|XFAIL)/) failed++; else passed++ }
		/^not ok [0-9]/ { failed++ }
		/^test result: / { passed += $4; failed += $6 + $8 }
		END {
			if (planned > passed + failed)
				failed = planned - passed
			if (!failed && (status || !passed))
				failed = 1
			print passed + 0, failed + 0
		}' "$1"
}

# initiator_crashed LOG
# ib_core's ib_poll_handler() rearms a completion queue after it has let go of it, so a logout of
# ib_srp can free the queue first. The target has no such queue. It takes a host that stops one of
# the guest's CPUs at just that moment. The fault is then in that function, or in rxe's that it
# calls for this.
initiator_crashed() {
	grep -aE -m 1 -A 25 'RIP: |BUG: KASAN' "$1" | tr -d '\n' |
		grep -aqE '^[^+]*(rxe_req_notify_cq.* |[ :])ib_poll_handler\+'
}
