# SPDX-License-Identifier: GPL-2.0

# Outside the kernel tree there is no Kconfig, and SRPT_DROP_IN=1 chooses the name.
srpt-mode := $(if $(KBUILD_EXTMOD),m,$(CONFIG_INFINIBAND_SRPT_RS))
srpt-drop-in := $(filter 1 y,$(if $(KBUILD_EXTMOD),$(SRPT_DROP_IN),$(CONFIG_INFINIBAND_SRPT_RS_DROP_IN)))
srpt-name := $(if $(srpt-drop-in),ib_srpt,ib_srpt_rs)

# The package and DKMS read this line too.
srpt-version := 0.3.0

obj-$(srpt-mode) += $(srpt-name).o
$(srpt-name)-y := srpt_crate.o bindings/helpers.o bindings/module/param.o \
	bindings/module/trace.o

ccflags-y += -I$(src)/bindings
CFLAGS_bindings/module/param.o := -DSRPT_VERSION='"$(srpt-version)"'
CFLAGS_REMOVE_bindings/helpers.o := -Wmissing-prototypes -Wmissing-declarations
RUSTFLAGS_srpt_crate.o := $(if $(srpt-drop-in),--cfg srpt_drop_in)

# The crate's object cannot be named after its root file: ib_srpt.o is the drop-in module.
# The rule needs a stem, by which kbuild finds the name for modules.builtin.
$(obj)/srpt_crate.o: private export SRPT_BINDINGS = $(abspath $(obj))/bindings/generated.rs
$(obj)/srpt_crate.o: $(obj)/%.o: $(src)/ib_srpt.rs $(obj)/bindings/generated.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

# bindgen parses with libclang. Of the compiler's flags, it gets those that decide what the
# headers declare and how types are laid out.
srpt-bindgen-cflags = -w -fno-builtin -D__BINDGEN__ \
	$(if $(CONFIG_CC_IS_CLANG),$(CLANG_FLAGS),--target=$(shell $(CC) -dumpmachine)) \
	$(filter -std=% -m32 -m64 -mbig-endian -mlittle-endian -fshort-wchar -funsigned-char \
		-fms-% -fsanitize=kernel-% -frandomize-layout-% -D% -U%,$(_c_flags) $(modkern_cflags)) \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) -I$(src)/bindings \
	-include $(srctree)/include/linux/compiler_types.h -DKBUILD_MODNAME='"$(srpt-name)"' \
	-DKBUILD_BASENAME='"bindings"' -DKBUILD_MODFILE='"$(srpt-name)"'

# The helpers lose their prefix, so that Rust calls them by the names of what they wrap.
# Where there is no rustfmt, they are all on one line.
quiet_cmd_srpt_bindgen = BINDGEN $@
      cmd_srpt_bindgen = \
	$(BINDGEN) $< $(shell grep -Ev '^$(pound)|^$$' $(src)/bindings/bindgen_parameters) \
		-o $@ -- $(srpt-bindgen-cflags); \
	sed -Ei 's/pub fn (srpt_rs_(\w+))/$(pound)[link_name = "\1"] pub fn \2/g' $@

targets += bindings/generated.rs
$(obj)/bindings/generated.rs: $(src)/bindings/helpers.c $(src)/bindings/bindgen_parameters FORCE
	$(call if_changed_dep,srpt_bindgen)

include $(src)/bindings/compat/Makefile
