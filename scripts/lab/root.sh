# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The toolchain root: a Debian 13 tree that holds the compilers, QEMU and the guests' programs.

# shellcheck source=scripts/lab/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

suite=trixie

# list_packages LIST
list_packages() {
	sed 's/#.*//' "$top/scripts/lab/$1" | grep -oE '\S+' | LC_ALL=C sort
}

# The only step that may need root.
install_host_packages() {
	local missing=() sudo=() package

	for package in mmdebstrap bubblewrap uidmap debian-archive-keyring perl; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || sudo=(sudo)
	say "Installing host packages: ${missing[*]}"
	"${sudo[@]}" apt-get -qq update >&2
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints $DEBIAN_MIRROR, or the host's own Debian mirror, or nothing for mmdebstrap's default.
debian_mirror() {
	# shellcheck disable=SC2016 # apt expands these.
	echo "${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' \
		'Origin: Debian' 'Label: Debian' | head -n 1)}"
}

# bootstrap MMDEBSTRAP-OPTION...
# Installs a minimal Debian that knows its backports, with the host's mirror and apt settings.
bootstrap() {
	local mirror options

	mirror=$(debian_mirror)
	mapfile -t options < <(apt-config dump |
		grep -E '^Acquire::(Check-Valid-Until|Check-Date|https?::Proxy) ')
	mmdebstrap --verbose --variant=apt "${options[@]/#/--aptopt=}" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/man/*/*' \
		--customize-hook="sed -n '1s/ $suite / $suite-backports /p' \
			\"\$1/etc/apt/sources.list\" >\"\$1/etc/apt/sources.list.d/backports.list\"" \
		"$@" "$suite" - ${mirror:+"deb $mirror $suite main"}
}

fill_root() {
	local dir=$1

	find "$dir" -mindepth 1 -delete
	# A tar stream leaves every file owned by the caller, whichever way mmdebstrap got to be root.
	bootstrap --format=tar --include="$(list_packages "$list" | paste -sd,)" |
		tar -x -C "$dir" --no-same-owner --exclude='./dev/*'
}

# root_name LIST
root_name() {
	echo "root-$({ echo "$suite" && list_packages "$1"; } | digest)"
}

# need_root [LIST]
# Sets $root, and builds the toolchain root if need be.
# shellcheck disable=SC2120 # Only arm64 has another list.
need_root() {
	local list=${1:-packages}

	[[ ${root-} ]] && return
	install_host_packages
	root=$(cached "$(root_name "$list")" "Building the toolchain root (about 3 minutes)" fill_root)
}

# in_root [BWRAP-OPTION...] [--] COMMAND...
# Runs COMMAND in the toolchain root, which is read-only. The checkout, the cache and /tmp are
# writable, and keep their paths.
in_root() {
	local entry mounts=()

	need_root
	for entry in "$root"/{usr,etc,var,opt}; do
		mounts+=(--ro-bind "$entry" "${entry#"$root"}")
	done
	for entry in bin sbin lib lib64; do
		mounts+=(--symlink "usr/$entry" "/$entry")
	done
	for entry in /etc/{hosts,resolv.conf,ssl/certs/ca-certificates.crt}; do
		[[ -e $entry && -e $root$entry ]] && mounts+=(--ro-bind "$entry" "$entry")
	done
	# These describe the host's toolchain, or the make that called us.
	for entry in TMPDIR MAKEFLAGS MAKELEVEL MFLAGS ARCH CROSS_COMPILE CC LLVM RUSTC RUSTFLAGS \
		RUSTC_WRAPPER BINDGEN KBUILD_OUTPUT PYTHONPATH SRPT_DROP_IN; do
		mounts+=(--unsetenv "$entry")
	done
	bwrap --die-with-parent "${mounts[@]}" --dev /dev --proc /proc --bind /tmp /tmp \
		--bind "$cache" "$cache" --bind "$top" "$top" \
		--setenv PATH /usr/sbin:/usr/bin --setenv LC_ALL C.UTF-8 \
		--setenv HOME "$cache" --setenv CARGO_HOME "$cache/cargo" --setenv SRPT_CACHE "$cache" \
		"$@"
}
