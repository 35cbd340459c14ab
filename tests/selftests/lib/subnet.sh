# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# The test adapter's InfiniBand: two cables between rxe0 and rxe6, each a subnet with an opensm of
# its own on rxe6.

wire=/sys/module/rig_rxe/parameters
# The attribute IDs of two CM messages, for "$wire/lose_cm".
# shellcheck disable=SC2034 # The tests use them.
rtu=$((0x14)) dreq=$((0x15))

# port_attribute DEVICE PORT NAME
port_attribute() {
	echo "$(<"/sys/class/infiniband/$1/ports/$2/$3")"
}

# is_active PORT
is_active() {
	holds "/sys/class/infiniband/rxe0/ports/$1/state" '4: ACTIVE' &&
		holds "/sys/class/infiniband/rxe6/ports/$1/state" '4: ACTIVE'
}

# has_swept PORT COUNT
has_swept() {
	(($(grep -c 'SUBNET UP' "$tmp/sm$1/log" 2>/dev/null || :) + 0 >= $2))
}

# start_manager PORT [OPENSM-OPTION...]
# Starts a subnet manager, which remembers nothing of an earlier one, and waits for the subnet.
start_manager() {
	local directory=$tmp/sm$1 gid

	need_programs opensm
	need_modules ib_umad
	port_gid rxe6 "$1"
	mkdir "$directory"
	OSM_CACHE_DIR=${OSM_CACHE_DIR:-$directory} OSM_TMP_DIR=$directory opensm --daemon \
		--pidfile "$directory/pid" --log_file "$directory/log" -d2 --guid "0x${gid:16}" \
		--timeout 3000 --sweep 1 "${@:2}" >/dev/null
	wait_for has_swept "$1" 1
	wait_for is_active "$1"
}

# rediscover PORT
# Has the manager read everything again. A real adapter would ask for that with a trap.
rediscover() {
	local count

	count=$(grep -c 'SUBNET UP' "$tmp/sm$1/log")
	kill -HUP "$(<"$tmp/sm$1/pid")"
	wait_for has_swept "$1" $((count + 1))
}

# stop_manager PORT
stop_manager() {
	local pid

	if [[ -s $tmp/sm$1/pid ]]; then
		pid=$(<"$tmp/sm$1/pid")
		kill -KILL "$pid"
		wait_for test ! -e "/proc/$pid/exe"
	fi
	rm -rf "$tmp/sm$1"
}

# set_cable PORT up|down
set_cable() {
	local cables bit=$((1 << ($1 - 1)))

	cables=$(<"$wire/cables")
	if [[ $2 == down ]]; then
		put "$wire/cables" $((cables & ~bit))
	else
		put "$wire/cables" $((cables | bit))
		wait_for is_active "$1"
	fi
}

# ipoib_interface DEVICE PORT
ipoib_interface() {
	local gid

	gid=$(port_attribute "$1" "$2" gids/0)
	gid=$(sed -E 's/://g; s/^.{16}//; s/../:&/g' <<<"$gid")
	ip -o link show type ipoib |
		awk -F '[:@] ?' -v guid="$gid " 'index($0, guid) && !n++ { print $2 }'
}

# answers_peer ADDRESS
answers_peer() {
	[[ $(in_peer bash -c ": </dev/tcp/$1/9" 2>&1) == *refused* ]]
}

# Gives the first ports the addresses that link 0 and its peer have on Ethernet.
need_ipoib() {
	local near far

	[[ ! -e /sys/class/net/srpt_ib0 ]] || return 0
	need_modules ib_ipoib
	near=$(ipoib_interface rxe0 1)
	far=$(ipoib_interface rxe6 1)
	ip -batch - <<-EOT
		link set $near name srpt_ib0
		link set $far name srpt_ib6 netns $peer_netns
		$(address_commands srpt_ib0 "${ipv4[0]}" "${ipv6[0]}")
	EOT
	address_commands srpt_ib6 "$peer_ipv4" "$peer_ipv6" | in_peer ip -batch -
	# A neighbour request is lost until its multicast group has been joined, and is repeated after
	# a second. That is when ib_srp gives up.
	wait_for answers_peer "${ipv4[0]}"
	wait_for answers_peer "${ipv6[0]}"
}
