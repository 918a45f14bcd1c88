# shellcheck shell=sh
# Runs this host's cached copy of prun. If there is none, asks for one on standard input first.
hash=$1 size=$2
shift 2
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
  private_directory "${directory%/*}" || continue
  private_directory "$directory" || continue
  # Another launch may be copying too, so the copy gets its final name only when it is complete.
  part=$(mktemp "$directory/part.XXXXXX" 2>/dev/null) || continue
  chmod 700 "$part"
  # This test fails on a file system that is mounted noexec.
  if [ -x "$part" ]; then
    echo prun:send
    # All bytes are read even if the disk is full, so that a new copy can follow for the next directory.
    error=$(head -c "$size" | { { cat >"$part"; } 2>&1; cat >/dev/null; })
    if intact "$part" && mv -f "$part" "$directory/prun"; then
      exec "$directory/prun" "$@"
    fi
    why="$why${error:+; $base: ${error##*: }}"
  fi
  rm -f "$part"
done
echo "none of /var/tmp, /tmp and $HOME can hold a private, executable copy of prun$why" >&2
exit 1
