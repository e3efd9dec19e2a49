#!/bin/sh
# An external provisioner: fetches a module's templates and vars, places the files, and reports how that went.
# It knows one thing of Jinja, {{ name }}. Usage: provision.sh SOCKET MODULE
set -eu
socket=$1 module=$2

api() { curl --silent --show-error --fail --unix-socket "$socket" "$@"; }
inputs=$(api "http://localhost/v1/modules/$module")
ask() { printf '%s' "$inputs" | jq --join-output "$@"; }

# shellcheck disable=SC2016 # the $ names are jq's
place() {
    for n in $(ask '.templates | keys[] | "\(.) "'); do
        path=$(ask ".templates[$n].path")
        ask --argjson n "$n" '.vars as $vars | .templates[$n].text | gsub("{{ *(?<name>\\w+) *}}"; "\($vars[.name])")' \
            > "$path.new" && mv -T "$path.new" "$path" || return
    done
}

if reason=$(place 2>&1); then status=applied; else status=failed; fi

# The digest says which templates this is about; without it the report could not count as applied.
# shellcheck disable=SC2016
ask --arg status "$status" --arg reason "$reason" '{node, "module": .module, templates: .digest, $status, $reason}' |
    api --header 'Content-Type: application/json' --data-binary @- http://localhost/v1/reports > /dev/null
[ "$status" = applied ]
