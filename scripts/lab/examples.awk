# SPDX-License-Identifier: GPL-2.0
#
# Makes a module of srpt/ out of each example in the doc comments that it is given, and prints the
# error that each "compile_fail" one has to get: its code, or the text of an "// error:" line.

!sub(/^[ \t]*\/\/[\/!] ?/, "") { next }

/^```(compile_fail.*)?$/ && !file && !is_text {
	name = FILENAME "_" FNR
	gsub(/[\/.]/, "_", name)
	file = "srpt/" name ".rs"
	print "#[allow(unused)]\nmod " name ";" >>"srpt/mod.rs"
	print "use kernel::prelude::*;\nfn example() -> Result {" >file
	must_fail = /compile_fail/
	if (sub(/.*,/, ""))
		expect("error[" $0 "]")
	next
}

/^```/ {
	if (file)
		print "Ok(())\n}" >file
	if (must_fail)
		expect("(the example names no error)")
	is_text = !file && !is_text
	file = ""
	next
}

file { print >file }
must_fail && sub(/^\/\/ error: /, "") { expect("error: " $0) }

function expect(error) {
	print name, error
	must_fail = 0
}
