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
  private_directory "${directory%/*}" || continue
  private_directory "$directory" || continue
  if ! intact "$directory/prun"; then
    # Another launch may be at the same work, so the copy gets its name only when it is whole.
    part=$(mktemp "$directory/part.XXXXXX" 2>/dev/null) || continue
    chmod 700 "$part"
    # Not so on a file system that is mounted noexec.
    [ -x "$part" ] || { rm -f "$part"; continue; }
    echo prun:send
    if ! { head -c "$size" >"$part" && intact "$part" && mv -f "$part" "$directory/prun"; }; then
      rm -f "$part"
      echo "prun could not be copied to $base" >&2
      exit 1
    fi
  fi
  # shellcheck disable=SC2093 # What follows is for when no place will do.
  exec "$directory/prun" "$@"
done
echo "none of /var/tmp, /tmp and $HOME can hold a private, executable copy of prun" >&2
exit 1
