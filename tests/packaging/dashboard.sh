#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The Grafana dashboard against Debian's Prometheus, which the guests' root does not have.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

fill_prometheus() {
	in_apt "$1" amd64 apt-get update
	in_apt "$1" amd64 apt-get download prometheus
	in_root dpkg-deb -x "$1"/prometheus_*.deb "$1"
	rm -r "$1"/{lists,*.bin,*.deb}
}

check_queries_return_data() {
	local package

	package=$(cached "prometheus-$suite" "Fetching Prometheus" fill_prometheus)
	cp "$package/usr/bin/prometheus" "$scratch"
	SRPT_PROMETHEUS=$scratch/prometheus guest --share "$scratch" -- \
		tests/packaging/guest/dashboard.sh
}

need_root
run_checks "$@"
