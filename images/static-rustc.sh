#!/bin/sh
# As RUSTC_WORKSPACE_WRAPPER, links the workspace's binaries statically. Unlike RUSTFLAGS, it rebuilds no dependency.
case " $* " in
  *" --crate-name build_script_build "* | *" --crate-name ___ "*) ;;
  *" --crate-type bin "*)
    set -- "$@" -C target-feature=+crt-static
    # Packed relocations spare each process over half a megabyte. glibc reads them from 2.36 on.
    if [ "$(getconf GNU_LIBC_VERSION 2>/dev/null | cut -d . -f 2)" -ge 36 ] 2>/dev/null; then
      set -- "$@" -C link-arg=-Wl,-z,pack-relative-relocs
    fi
    ;;
esac
exec "$@"
