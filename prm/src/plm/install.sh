# shellcheck shell=sh
# Runs this host's cached copy of prun. If there is none, asks for one on standard input first.
hash=$1 size=$2
shift 2
for tool in id stat sha256sum mkdir mktemp chmod head cat mv rm; do
  command -v "$tool" >/dev/null || { echo "prun cannot copy itself there without the command $tool" >&2; exit 1; }
done
uid=$(id -u)

private() { [ "$(stat -c '%u %a' "$1" 2>/dev/null)" = "$uid 700" ]; }
private_directory() { private "$1" || { mkdir -m 700 "$1" 2>/dev/null; private "$1"; }; }
intact() { private "$1" && [ -x "$1" ] && [ "$(sha256sum <"$1")" = "$hash  -" ]; }

for base in /var/tmp /tmp "$HOME"; do
  directory=$base/.prun-$uid/$hash
  if private "${directory%/*}" && private "$directory" && intact "$directory/prun"; then
    exec "$directory/prun" "$@"
  fi
done

part='' why=''
# If the launcher is killed, the next write to it raises SIGPIPE.
trap 'rm -f "$part"; exit 1' HUP INT PIPE TERM
for base in /var/tmp /tmp "$HOME"; do
  directory=$base/.prun-$uid/$hash
  if ! { private_directory "${directory%/*}" && private_directory "$directory"; }; then
    why="$why; $base: cannot make a private directory"
    continue
  fi
  # Another launch may be copying too, so the copy gets its final name only when it is complete.
  part=$(mktemp "$directory/part.XXXXXX" 2>/dev/null) || { why="$why; $base: cannot make a file"; continue; }
  chmod 700 "$part"
  # BusyBox's `test -x` does not notice a noexec mount, so the file is run. It is an empty script.
  if "$part" </dev/null 2>/dev/null; then
    echo prun:send
    # All bytes are read even if the disk is full, so that a new copy can follow for the next directory.
    error=$(head -c "$size" | { { cat >"$part"; } 2>&1; cat >/dev/null; })
    if intact "$part" && mv -f "$part" "$directory/prun"; then
      exec "$directory/prun" "$@"
    fi
    why="$why${error:+; $base: ${error##*: }}"
  else
    why="$why; $base: mounted noexec"
  fi
  rm -f "$part"
done
echo "none of /var/tmp, /tmp and $HOME can hold a private, executable copy of prun$why" >&2
exit 1
