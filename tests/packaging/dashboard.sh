#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The Grafana dashboard against Debian's Prometheus, in a network namespace of its own.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

fill_prometheus() {
	in_apt "$1" amd64 apt-get update
	in_apt "$1" amd64 apt-get download prometheus
	in_root dpkg-deb -x "$1"/prometheus_*.deb "$1"
	rm -r "$1"/{lists,*.bin,*.deb}
}

# ask PROMETHEUS DASHBOARD QUERIES
# Has it scrape the files "first" and "second" in turn, until QUERIES finds data for each panel.
ask() {
	local address=127.0.0.1:9090 files=(first second) round

	cp first metrics.txt
	python3 -m http.server --bind 127.0.0.1 9100 &>/dev/null &
	cat >prometheus.yml <<-END
		scrape_configs:
		- {job_name: node, scrape_interval: 1s, metrics_path: /metrics.txt,
		  static_configs: [{targets: ["127.0.0.1:9100"]}]}
	END
	"$1" --config.file=prometheus.yml --log.level=warn --storage.tsdb.path=tsdb \
		"--web.listen-address=$address" &
	for round in {1..30}; do
		sleep 2
		cp "${files[round % 2]}" next
		mv next metrics.txt
		python3 "$3" "$2" second "http://$address" 2>errors && return
	done
	tail -n 1 errors
	return 1
}

check_queries_return_data() {
	local package

	package=$(cached "prometheus-$suite" "Fetching Prometheus" fill_prometheus)
	SRPT_METRICS=$scratch guest --share "$scratch" --append nr_cpus=1 -- tests/packaging/guest/dashboard.sh
	in_root --unshare-net --unshare-pid --chdir "$scratch" bash -c "$(declare -f ask); ask \"\$@\"" - \
		"$package/usr/bin/prometheus" "$top"/{scripts/packaging/dashboard.json,tests/selftests/lib/dashboard.py}
}

need_root
run_checks "$@"
