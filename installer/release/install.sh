#!/bin/sh
# Installs or upgrades localagent for one user. The build fills in the values below and appends the payload.
set -eu

VERSION='@VERSION@'
GLIBC='@GLIBC@'
NEEDED_MB='@NEEDED_MB@'
SHA256='@SHA256@'
PAYLOAD_LINE='@PAYLOAD_LINE@'
RECEIPT=localagent-install.ini

usage() {
    cat <<USAGE
Installs localagent $VERSION for you alone. It needs no root, Python or compiler.

    sh $(basename -- "$0") [--prefix FOLDER]

The folder is that of the installed version, or else ~/.local/share/localagent-program.
USAGE
}

fail() {
    printf 'Error: %s\n' "$*" >&2
    exit 1
}

payload() {
    tail -n "+$PAYLOAD_LINE" -- "$0"
}

check_machine() {
    for tool in basename df getconf gzip ls mkdir od readlink rm rmdir sha256sum tail tar tr uname; do
        command -v "$tool" >/dev/null || fail "$tool is missing. Install it, then run this again."
    done
    machine="$(uname -s) $(uname -m)"
    [ "$machine" = "Linux x86_64" ] ||
        fail "This installer is for Linux x86_64, and this machine is $machine. Install from source instead."
    found=$(getconf GNU_LIBC_VERSION 2>/dev/null) ||
        fail "This system has no glibc, and localagent needs 2.$GLIBC or later. Install from source instead."
    minor=${found#glibc 2.}
    [ "$minor" = "$found" ] || [ "${minor%%.*}" -ge "$GLIBC" ] ||
        fail "This system has $found, and localagent needs 2.$GLIBC or later. Upgrade it, or install from source."
    [ -d "${HOME:-}" ] || fail "HOME names no folder. Run this from your own login."
    [ -f "$0" ] || fail "The installer reads its own file, so it cannot come from a pipe. Save it, then run it."
}

default_root() {
    if link=$(readlink "$HOME/.local/bin/localagent") && [ -f "${link%/bin/localagent}/$RECEIPT" ]; then
        printf %s "${link%/bin/localagent}"
    else
        case ${XDG_DATA_HOME:-} in
            /*) printf %s "$XDG_DATA_HOME/localagent-program" ;;
            *) printf %s "$HOME/.local/share/localagent-program" ;;
        esac
    fi
}

check_root() {
    case $root in
        *[[:cntrl:]:]*) fail "The folder's name has a colon or a control character. Choose another with --prefix." ;;
    esac
    if [ -e "$root" ] && [ ! -f "$root/$RECEIPT" ] && [ -n "$(ls -A "$root")" ]; then
        fail "$root holds other files. Name a new or empty folder with --prefix."
    fi
    existing=$root
    while [ ! -e "$existing/" ]; do existing=${existing%/*}; done
    [ -w "$existing/" ] || fail "You cannot write in $existing/. Name a folder of your own with --prefix."
    free=$(df -m --output=avail "$existing/" 2>/dev/null) || return 0
    free=$(printf %s "$free" | tr -cd 0-9)
    [ "$free" -ge "$NEEDED_MB" ] ||
        fail "localagent needs $NEEDED_MB MB in $root, and $free MB are free. Free some, or use --prefix."
}

claim_root() {
    if [ ! -f "$root/$RECEIPT" ]; then
        made=1
        [ ! -d "$root" ] || made=
        mkdir -p "$root" || fail "Cannot make $root. Name another folder with --prefix."
        printf '[localagent]\nformat=1\nmade_folder=%s\n' "$made" >"$root/$RECEIPT"
    fi
    if command -v flock >/dev/null; then
        exec 9<"$root"
        flock -n -E 75 9 || [ $? != 75 ] || fail "Another installer is at work in $root. Wait for it to end."
    fi
}

recorded() {
    while IFS= read -r line; do
        case $line in "$1="*) printf %s "${line#*=}" ;; esac
    done <"$root/$RECEIPT"
}

# Until the receipt names the new version, the earlier one is untouched and the new one can go.
clean_up() {
    current=$(recorded runtime)
    [ "$current" != "$runtime" ] || return 0
    rm -rf "${root:?}/$runtime"
    if [ -n "$current" ]; then
        echo "The installed version is unchanged." >&2
    else
        made=$(recorded made_folder)
        rm -rf "${root:?}"/runtime-???????? "${root:?}/$RECEIPT"
        [ -z "$made" ] || rmdir "$root" 2>/dev/null || true
    fi
}

root=
while [ $# -gt 0 ]; do
    case $1 in
        -h | --help) usage; exit 0 ;;
        --prefix=?*) root=${1#*=} ;;
        --prefix) [ -n "${2:-}" ] || { usage >&2; exit 2; }; root=$2; shift ;;
        *) usage >&2; exit 2 ;;
    esac
    shift
done

check_machine
case $root in
    '') root=$(default_root) ;;
    \~/*) root=$HOME/${root#??} ;;
    /*) ;;
    *) root=$PWD/$root ;;
esac
check_root
[ "$(payload | sha256sum)" = "$SHA256  -" ] || fail "This installer is damaged or incomplete. Download it again."

claim_root
runtime=runtime-$(od -An -N4 -tx1 /dev/urandom | tr -d ' ')
trap clean_up EXIT
trap 'exit 130' HUP INT TERM
echo "Unpacking localagent $VERSION."
mkdir "$root/$runtime"
payload | (cd "$root/$runtime" && tar -xz --no-same-owner -f -) ||
    fail "Cannot unpack into $root. Check the disk's free space."
python=$root/$runtime/python
"$python" -c '' || fail "Programs cannot run in $root. If it is mounted noexec, choose another folder with --prefix."
"$python" -m localagent_setup install 9<&- || exit 1
exec "$python" -m localagent_setup doctor 9<&-
