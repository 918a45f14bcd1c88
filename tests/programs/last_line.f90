! Prints without flushing, then dies: "early" before MPI_Init, or "abort" after it.
program last_line
  implicit none
  include 'mpif.h'
  character(8) :: how
  integer :: error
  call get_command_argument(1, how)
  print '(a)', 'line before MPI_Init'
  if (how == 'early') call kill(getpid(), 9)
  call MPI_Init(error)
  print '(a)', 'line after MPI_Init'
  call MPI_Abort(MPI_COMM_WORLD, 3, error)
end program
