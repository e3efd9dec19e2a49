#!/bin/sh
# Kills a program with all that it started, if Holdfast dies while the program runs.
#
# The program writes its process id to our standard input, which ends when Holdfast dies. Our standard output and
# standard error are the reading ends of the program's own. Only builtins are used, apart from the cat at the end.
exec 3<&1 4<&2 >/dev/null 2>&1
read -r leader || exit
read -r _

# Sets name, state, parent and session from the stat file $1, and pid from its path.
examine() {
  read -r line <"$1" || return
  pid=${line%% *} name=${line#*\(}
  name=${name%\)*}
  # shellcheck disable=SC2086 # numbers and one letter, to be split
  set -- ${line##*\) }
  state=$1 parent=$2 session=$4
  [ "$state" != Z ]
}

has() { case $1 in *" $2 "*) ;; *) false ;; esac; }

# The members of the program's session and their descendants. A process that has been killed starts no other, so a
# round that finds nobody new is the last. The count bounds a program that forks faster than this can follow.
family=' ' killed=' ' spared=' ' rounds=0
while [ $((rounds += 1)) -le 100 ]; do
  grown=yes
  while [ "$grown" ] && [ $((rounds += 1)) -le 100 ]; do
    grown=
    for stat in /proc/[0-9]*/stat; do
      examine "$stat" || continue
      if [ "$session" = "$leader" ] || has "$family" "$parent"; then
        has "$family" "$pid" || family="$family$pid " grown=yes
        # A killed dpkg leaves the package database half changed. It dies with the apt that drives it, too.
        if { [ "$name" = dpkg ] || has "$spared" "$parent"; } && ! has "$spared" "$pid"; then
          spared="$spared$pid " grown=yes
          if examine "/proc/$parent/stat"; then case $name in apt*) spared="$spared$pid " ;; esac; fi
        fi
      fi
    done
  done
  last=yes
  for pid in $family; do
    has "$killed$spared" "$pid" && continue
    kill -s KILL "$pid"
    killed="$killed$pid " last=
  done
  [ "$last" ] && break
done

if [ "$spared" = ' ' ]; then
  kill -s KILL -- "-$leader"
else
  # With no reader, dpkg would die of its next line of output.
  cat <&3 &
  exec cat <&4
fi
