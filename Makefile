# SPDX-License-Identifier: GPL-2.0
#
# The commands of a stand-alone checkout. Kbuild holds the rules that build the module.

define help
In a guest, with a toolchain and kernels that are fetched and cached on first use:
  make demo [IMAGE=FILE]    export a LUN, log in and verify it (IMAGE: your own, read-only)
    LINK=infiniband           over InfiniBand, with opensm and srp_daemon
  make shell [KERNEL=debug] a shell in a guest that has a LUN attached
  make lab [INITIATOR=debian]
                            a target and an initiator in two guests, with a LUN mounted
  make test                 linters, host tests, and selftests on both kernels
    TEST="NAME..."            only these tests ("scripts/test --list" names them)
    KERNEL=stock|debug        only on this kernel
    CASE="NAME..."            only these cases of the test
    SRPT_JOBS=N               run this many rows of tests/table at once (default: 3)
  make lint                 only the linters
  make soak [SOAK_SECONDS=1800] [SEED=N]
                            check histories of I/O under random disruption, on the debug kernel
  make check-all            the same as make test, with the long cases that it leaves out
  make check-sweep [SEED=N] send every opcode to every kind of LUN, on the debug kernel
  make check-debug          run more of the selftests on the debug kernel
  make check-adapters       run the I/O tests with the limits of each kind of adapter
  make check-machines       reboots, power cuts, pulled cables and an upgrade, on two guests
  make check-failover       a pair with Pacemaker and DRBD, while a node moves, fails or is upgraded
  make check-arm64          run the I/O and protocol tests on arm64, with 16 KiB pages
  make check-kernels        serve LUNs on each kernel series, and with the newest rustc
  make bench                compare the cost with that of the C driver
  make fuzz                 fuzz the protocol parsers
  make blktests BLKTESTS=DIR
                            run the srp group of a built blktests checkout
  make iscsi-test-cu        compare libiscsi's SCSI results with those of the C driver
  make check-in-tree        build the driver in a kernel tree, as m and y, and serve a LUN
  make check-deb            upgrade to the package, fall back to C, and remove it
  SERIES=7.2                with any of these: that kernel series, and not the newest

For your own kernel (KDIR defaults to the running kernel's tree):
  make [KDIR=DIR] [LLVM=1]  build ib_srpt_rs.ko
    SRPT_DROP_IN=1            name it ib_srpt.ko instead
  make install [DESTDIR=DIR], make uninstall
                            add or remove the module, srptctl and the modprobe.d file
  make install-tools        add only the last two, for a module from "dkms add scripts/dkms"
  make deb                  build a DKMS package for Debian 13
  make in-tree KSRC=DIR     put the driver, its manual and its selftests into a kernel source tree

  make rust-analyzer        write rust-project.json (for the stock kernel, unless KDIR is given)
  make clean                remove what was built from this checkout
  make distclean            remove the cached toolchain and kernels too
endef

# The scripts start their own makes.
unexport MAKEFLAGS MAKELEVEL

ifdef SERIES
export SRPT_SERIES = $(SERIES)
endif

SOAK_SECONDS ?= 1800
kernel_option = $(if $(KERNEL),--kernel "$$KERNEL")
demo_options = $(kernel_option) $(if $(IMAGE),--image "$$IMAGE") $(if $(LINK),--link "$$LINK")

.PHONY: modules install install-tools uninstall rust-analyzer help demo shell lab test lint soak bench \
	fuzz blktests iscsi-test-cu check-all check-sweep check-debug check-adapters check-arm64 \
	check-machines check-failover check-kernels check-in-tree check-deb deb in-tree clean distclean

modules install install-tools uninstall rust-analyzer:
	@scripts/module $@ $(MAKEOVERRIDES)

help:
	@$(info $(help)):

demo:
	@scripts/demo $(demo_options)

shell:
	@scripts/demo $(demo_options) --shell

lab:
	@scripts/pair $(if $(INITIATOR),--initiator "$$INITIATOR")

test:
	@scripts/test $(kernel_option) $(addprefix --case ,$(CASE)) $(TEST)

lint:
	@scripts/lint

soak:
	@scripts/vm --kernel debug --timeout $$(($(SOAK_SECONDS) + 1800)) -- \
		env SOAK_SECONDS=$$(($(SOAK_SECONDS) / 2)) $(if $(SEED),SEED=$(SEED)) \
		sh -c 'tests/selftests/history.sh && tests/selftests/soak.sh'

check-all:
	@scripts/test --all $(kernel_option)

check-sweep:
	@scripts/vm --kernel debug --append 'nr_cpus=1 mem=1G' -- \
		env SRPT_SWEEP=100 $(if $(SEED),SRPT_SEED=$(SEED)) tests/selftests/sweep.sh

check-debug check-adapters check-arm64 check-machines check-failover: check-%:
	@scripts/test --suite $* $(addprefix --case ,$(CASE)) $(TEST)

bench:
	@scripts/bench

fuzz:
	@tests/fuzz/run

blktests:
	@tests/conformance/blktests "$$BLKTESTS" $(TEST)

iscsi-test-cu:
	@scripts/vm -- tests/conformance/iscsi-test-cu $(TEST)

check-kernels check-in-tree check-deb: check-%:
	@tests/packaging/$*-slow.sh

deb:
	@scripts/make-deb

in-tree:
	@scripts/install-in-tree "$$KSRC"

clean distclean:
	@scripts/clean $(if $(filter distclean,$@),--all)
