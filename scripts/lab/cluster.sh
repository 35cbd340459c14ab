# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # guest.sh sets the rest.
#
# A root layer with Debian's cluster software, for the few guests that need it.

cluster_packages=(corosync crmsh drbd-utils libxml2-utils pacemaker pacemaker-cli-utils)

# The packages are only unpacked. A guest that runs Pacemaker makes its user and its directories.
fill_cluster_layer() {
	local package

	find "$1" -mindepth 1 -delete
	mkdir -p "$1/apt/archives/partial"
	in_apt "$1/apt" amd64 apt-get update
	in_apt "$1/apt" amd64 apt-get -o Debug::NoLocking=1 install --yes --download-only \
		--no-install-recommends "${cluster_packages[@]}"
	for package in "$1"/apt/archives/*.deb; do
		in_root dpkg-deb --fsys-tarfile "$package" |
			tar -x -C "$1" --no-same-owner --exclude=./usr/share/{doc,locale,man}
	done
	rm -r "$1/apt"
	# Debian's scripts would do this, and a guest cannot keep what it has compiled.
	in_root python3 -m compileall -q "$1/usr/lib/python3"
}

# Prints the layer's directory.
cluster_layer() {
	need_root
	cached "cluster-${root##*/}-$(digest <<<"${cluster_packages[*]}")" \
		"Downloading Pacemaker and DRBD's tools" fill_cluster_layer
}
