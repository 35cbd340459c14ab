# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# Software RDMA devices. Link N is the interface srptN, with the MAC address 02:00:00:00:00:0(N+1)
# and the addresses below, and the device rxeN or siwN. No traffic leaves the machine.

# shellcheck disable=SC2034 # The tests use these.
{
	ipv4=(192.0.2.1 198.51.100.1 203.0.113.1)
	ipv6=(2001:db8::1 2001:db8:1::1 2001:db8:2::1)
	# The far end of add_link_pair: the device rxe6, in a network namespace.
	peer_ipv4=192.0.2.7
	peer_ipv6=2001:db8::7
	peer_netns=srpt-peer
}

# address_commands INTERFACE IPV4 IPV6
# Prints the "ip" commands that bring up an interface.
address_commands() {
	echo "link set $1 up
		address add $2/24 dev $1
		address add $3/64 dev $1 nodad
		link set lo up"
}

# interface_commands N IPV4 IPV6
# The same for link N. An InfiniBand device takes only its GUIDs from the interface.
interface_commands() {
	echo "link set srpt$1 address 02:00:00:00:00:0$(($1 + 1)) mtu 9000"
	[[ $link == infiniband ]] || address_commands "srpt$1" "$2" "$3"
}

# add_device N [rxe|siw]
add_device() {
	local name=${2:-rxe}$1 type=${2:-rxe} via=()

	if [[ $adapter ]]; then
		type=${provider#rig_}
	elif [[ $type == rxe ]]; then
		need_modules rdma_rxe
	else
		need_modules "$type"
	fi
	(($1 != 6)) || via=(in_peer)
	"${via[@]}" rdma link add "$name" type "$type" netdev "srpt$1"
}

# remove_device DEVICE
remove_device() {
	rdma link delete "$1"
}

# add_link N [rxe|siw]
# One device that serves as both ends, unless the initiator is to have one of its own.
add_link() {
	if [[ $initiator_device == rxe6 && $1 == 0 ]]; then
		add_link_pair
		return
	fi
	[[ -d /sys/module/dummy ]] || modprobe dummy numdummies=0
	ip -batch - <<-EOT
		link add srpt$1 type dummy
		$(interface_commands "$1" "${ipv4[$1]}" "${ipv6[$1]}")
	EOT
	add_device "$@"
}

# in_peer COMMAND...
in_peer() {
	nsenter "--net=/run/netns/$peer_netns" "$@"
}

add_devices_of_pair() {
	[[ ! $adapter ]] || load_adapter
	need_modules veth
	# Made here, the two have different indices, by which siw tells their listeners apart.
	ip -batch - <<-EOT
		netns add $peer_netns
		link add srpt0 type veth peer name srpt6
		link set srpt6 netns $peer_netns
		$(interface_commands 0 "${ipv4[0]}" "${ipv6[0]}")
	EOT
	interface_commands 6 "$peer_ipv4" "$peer_ipv6" | in_peer ip -batch -
	add_device 0
	add_device 6
}

# Two ends with addresses of their own: rxe0 here, and rxe6 in the peer's namespace.
add_link_pair() {
	add_devices_of_pair
	[[ $link != infiniband ]] || start_manager 1
}

# set_link N up|down
# After "down", rxe has all its queue pairs in error, the CM's too, until the device is made anew.
set_link() {
	if [[ $link == infiniband ]]; then
		set_cable 1 "$2"
		return
	fi
	ip link set "srpt$1" "$2"
	# IPv6 addresses do not outlive "down".
	[[ $2 == down ]] || ip address replace "${ipv6[$1]}/64" dev "srpt$1" nodad
}

remove_links() {
	local path

	for path in "$tmp"/sm[12]; do
		stop_manager "${path: -1}"
	done
	[[ ! -e /sys/class/infiniband/rxe6 ]] || in_peer rdma link delete rxe6
	for path in /sys/class/infiniband/{rxe,siw}[0-2]; do
		remove_device "${path##*/}"
	done
	for path in /sys/class/net/srpt[0-2]; do
		ip link delete "${path##*/}"
	done
	[[ ! -e /run/netns/$peer_netns ]] || ip netns delete "$peer_netns"
}

# port_gid DEVICE [PORT]
# Sets $gid to GID 0 of the port, by default the first, as 32 digits.
port_gid() {
	gid=$(<"/sys/class/infiniband/$1/ports/${2:-1}/gids/0")
	gid=${gid//:/}
}
