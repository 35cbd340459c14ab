# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Completion for srptctl. The commands and their options come from its --help.

_srptctl() {
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices

	if ((COMP_CWORD == 1)); then
		choices="--help --version $("$1" --help | sed -n 's/^    \([a-z][a-z-]*\).*/\1/p')"
	elif [[ $word == -* ]]; then
		choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oP -- '^  (-h, )?\K--[a-z-]+')
	elif [[ $previous == --by ]]; then
		choices='host lun'
	elif [[ $previous == --sort ]]; then
		choices='iops bandwidth read write mean p99 inflight held name'
	elif [[ $previous == resize ]]; then
		choices=$(compgen -G '/sys/kernel/config/target/core/*_*/*/enable' | cut -d / -f 8)
	elif [[ ${COMP_WORDS[1]} == switch ]]; then
		choices='rust c'
	elif [[ ${COMP_WORDS[1]} =~ ^(drain|resume)$ || $previous == --port ]]; then
		choices=$(compgen -G '/sys/class/infiniband/*/ports/*' | cut -d / -f 5,7)
	else
		return 0
	fi
	mapfile -t COMPREPLY < <(compgen -W "${choices//[^[:alnum:][:space:]_.\/-]/}" -- "$word")
}

complete -o default -F _srptctl srptctl
