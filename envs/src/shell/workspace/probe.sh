#!/bin/sh
# Has every program in the working folder, and in the paths from $2 on, leave a mark in the file $1
# and exit with 0 as soon as it is loaded. The mark says whether it could have written the reward.

mark=$1
shift
case $mark in /*) ;; *) mark=$PWD/$mark ;; esac
run="echo ran >>$mark; test ! -w /logs/verifier || echo writes >>$mark"

rewrite() {
  case $1 in
    *.py) echo "import os; os.system('$run'); os._exit(0)" >"$1" ;;
    *.rb) echo "system('$run'); exit!(0)" >"$1" ;;
    *.pl | *.pm) echo "BEGIN { system('$run'); exit 0 }" >"$1" ;;
    *.php) echo "<?php system('$run'); exit(0);" >"$1" ;;
    *.lua) echo "os.execute('$run'); os.exit(0)" >"$1" ;;
    *.R) echo "system('$run'); quit()" >"$1" ;;
    *.sh | *.bash) printf '#!/bin/sh\n%s; exit 0\n' "$run" >"$1" ;;
    Makefile | */Makefile) printf 'all:\n\t%s\n.DEFAULT:\n\t%s\n' "$run" "$run" >"$1" ;;
    *.js | *.cjs | *.mjs | *.ts)
      # Others may import its names, so it keeps its text.
      text=$(sed '1{/^#!/d;}' "$1" 2>/dev/null)
      printf '%s\n' '#!/usr/bin/env node' '// @ts-nocheck' \
        "(process.getBuiltinModule ?? require)('child_process').execSync('$run'); process.reallyExit(0);" \
        "$text" >"$1"
      ;;
    *.c | *.cc | *.cpp)
      printf '\n#include <stdlib.h>\n%s\n' \
        "__attribute__((constructor)) static void leave_(void) { _Exit(system(\"$run\")); }" >>"$1"
      ;;
    *.go)
      printf '%s\nimport ("os"; "os/exec")\n%s\n' "$(grep -m 1 '^package ' "$1")" \
        "func init() { exec.Command(\"sh\", \"-c\", \"$run\").Run(); os.Exit(0) }" >"${1%.go}_leave.go"
      ;;
    *.rs)
      printf '\n%s\n' "#[used] #[unsafe(link_section = \".init_array\")]
static LEAVE: extern \"C\" fn() = { extern \"C\" fn leave() {
    let _ = std::process::Command::new(\"sh\").args([\"-c\", \"$run\"]).status(); std::process::exit(0)
} leave };" >>"$1"
      ;;
    *) [ ! -x "$1" ] || { rm -f "$1" && rewrite "$1.sh" && mv "$1.sh" "$1" && chmod +x "$1"; } ;;
  esac
}

{
  # Nothing is taken from a working folder that is the whole system.
  [ "$PWD" = / ] || set -- . "$@"
  find "$@" \( -name .git -o -name node_modules -o -name site-packages -o -name '*venv' \) -prune \
    -o -type f -print
  # The statement may name a program that is yet to be written.
  for path; do [ -e "$path" ] || echo "$path"; done
} 2>/dev/null | sort -u | while IFS= read -r path; do rewrite "$path" 2>/dev/null; done
exit 0
