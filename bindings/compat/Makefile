# SPDX-License-Identifier: GPL-2.0
#
# Makes an older kernel look like the one that the driver is written for. Kbuild includes this, and
# a kernel tree does not get it.

srpt-compat := $(obj)/bindings/compat/flags

RUSTFLAGS_srpt_crate.o += @$(srpt-compat)
$(obj)/srpt_crate.o: $(srpt-compat)

quiet_cmd_srpt_compat = COMPAT  $@
      cmd_srpt_compat = $(CONFIG_SHELL) $(src)/bindings/compat/adapt.sh $@ env $(rust_common_cmd)

# rustc refuses to mix crates with and without a sanitizer, which only a module's parts get.
$(srpt-compat): private part-of-module := y

targets += bindings/compat/flags
$(srpt-compat): $(obj)/bindings/generated.rs $(wildcard $(src)/bindings/compat/*.*) FORCE
	+$(call if_changed,srpt_compat)
