#!/usr/bin/env bash
# See run-server.sh. FAULT chooses a way to go wrong.
"$PYTHON" -I peer.py || exit 1
file=$DOWNLOADS/${REQUESTS##*/}
case ${FAULT:-} in
damage) printf 'changed' | dd of="$file" conv=notrunc status=none ;;
no-file) rm "$file" ;;
exit) exit 3 ;;
hang) [[ -e ${MARKS:-}/go-on ]] || { [[ -z ${MARKS:-} ]] || echo $$ >"$MARKS/client.pid"; exec sleep 600; } ;;
bad-time) echo '{"start": 5, "end": 2}' >"$LOGS/time.json" ;;
own-time) echo '{"start": 1000000, "end": 2000000}' >"$LOGS/time.json" ;;
esac
