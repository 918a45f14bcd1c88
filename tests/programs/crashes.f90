! Stores through a null pointer. With an argument it overflows its stack instead.
program crashes
  if (command_argument_count() > 0) call descend(1)
  call store()
contains
  subroutine store()
    integer, pointer :: nowhere => null()
    nowhere = 1 ! the store
  end subroutine

  recursive subroutine descend(depth)
    integer :: depth
    call descend(depth + 1) ! the recursion
  end subroutine
end program
