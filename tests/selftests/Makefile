# SPDX-License-Identifier: GPL-2.0
#
# For a kernel tree. In the driver's own checkout, "make test" runs these tests in guests.

TEST_PROGS := $(filter-out lib.sh,$(wildcard *.sh))
TEST_FILES := lib.sh lib $(wildcard data *.json *.rst)
TEST_INCLUDES := ../../../kselftest/ktap_helpers.sh

# The top of tools/testing/selftests, however deep this directory is in it.
include $(firstword $(subst /tools/testing/selftests/, ,$(CURDIR)))/tools/testing/selftests/lib.mk
