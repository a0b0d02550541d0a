add_c_program(headrace_c_tests cuda.c events.c identity.c main.c peers.c refusals.c streams.c)
