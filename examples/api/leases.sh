#!/usr/bin/env bash
# Takes two leases, reshapes them and gives them back, with curl and jq.
set -euo pipefail

# A file from `sluice token` or `sluice login` has all three; under `sluice dev` the file is a bare token.
if address=$(jq -er .address "$SLUICE_TOKEN_FILE" 2>/dev/null); then
  token=$(jq -r .token "$SLUICE_TOKEN_FILE")
  ca=$(jq -r '.ca // ""' "$SLUICE_TOKEN_FILE")
else
  address=$SLUICE_ADDR token=$(<"$SLUICE_TOKEN_FILE") ca=
fi

# The token goes through a pipe, since other users can read a command's arguments.
call() {
  local curl=(curl -sS --fail-with-body "$address/sluice.v1.Manager/$1" -d "$2" -H 'Content-Type: application/json' -H @-) answer
  if [[ $ca ]]; then
    answer=$("${curl[@]}" --cacert /dev/fd/3 3<<<"$ca" <<<"Authorization: Bearer $token")
  else
    answer=$("${curl[@]}" <<<"Authorization: Bearer $token")
  fi || { echo "$1: $answer" >&2; return 1; }
  echo "$answer"
}
sizes() { jq -r --arg step "$1" '(.leases // [.])[] | "\($step): \(.size.milliCpu) mCPU, \(.size.memMib) MiB"'; }

# If this script dies, the time to live gives the leases back.
granted=$(call Acquire '{"ask": {"size": {"milliCpu": 250, "memMib": 64}, "count": 2, "ttl": "60s"}, "wait": "60s"}')
sizes acquired <<<"$granted"
ids=$(jq -c '[.leases[].id]' <<<"$granted")

call Resize "$(jq '{lease: .[0], memMib: 128}' <<<"$ids")" | sizes resized
call Renew "{\"leases\": $ids}" | sizes renewed
call Release "{\"leases\": $ids}" >/dev/null
call ListLeases "$(jq '{app: .leases[0].app, ended: true}' <<<"$granted")" | jq -r '.leases[] | "ended: \(.ending.cause)"'
