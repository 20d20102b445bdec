#!/bin/sh
# As RUSTC_WORKSPACE_WRAPPER, links the workspace's binaries statically. Unlike RUSTFLAGS, it rebuilds no dependency.
case " $* " in
  *" --crate-name build_script_build "* | *" --crate-name ___ "*) exec "$@" ;;
  *" --crate-type bin "*) exec "$@" -C target-feature=+crt-static ;;
  *) exec "$@" ;;
esac
