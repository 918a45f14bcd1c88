# gdb as an MPIR debugger that launches a job. It lists the ranks, and runs $WHILE_HELD before it releases them.
starti
set var *(int *)&MPIR_being_debugged = 1
tbreak MPIR_Breakpoint
continue
set $t = *(char ***)&MPIR_proctable
set $i = 0
while $i < *(int *)&MPIR_proctable_size
  printf "rank %d %s %s %d\n", $i, $t[3*$i], $t[3*$i+1], *(int *)&$t[3*$i+2]
  set $i = $i + 1
end
shell eval "$WHILE_HELD"
continue
