#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The guest's half of dashboard.sh. $SRPT_PROMETHEUS scrapes the metrics of two busy hosts.

# shellcheck source=../../selftests/lib.sh
. "$(dirname "$0")/../../selftests/lib.sh"
# shellcheck source=../../selftests/lib/hosts.sh
. "$selftests/lib/hosts.sh"

test_queries() {
	local url=http://127.0.0.1:9090

	start_two_hosts
	mkdir "$tmp/site"
	srptctl metrics --output "$tmp/site/metrics.txt"
	python3 -m http.server --bind 127.0.0.1 --directory "$tmp/site" 9100 &>/dev/null &
	echo 'scrape_configs: [{job_name: node, scrape_interval: 2s, metrics_path: /metrics.txt,
		static_configs: [{targets: ["127.0.0.1:9100"]}]}]' | tr -d '\n\t' >"$tmp/prometheus.yml"
	"$SRPT_PROMETHEUS" --config.file="$tmp/prometheus.yml" --log.level=warn \
		--storage.tsdb.path="$tmp/tsdb" --web.listen-address="${url#*//}" &
	wait_for has_data "$url"
	stop_jobs
	wait
}

# has_data URL
has_data() {
	srptctl metrics --output "$tmp/site/metrics.txt"
	python3 "$selftests/lib/dashboard.py" "$dashboard" "$tmp/site/metrics.txt" "$1" 2>&1 | tail -n 1
}

run_cases "$@"
