// Preloaded into a process, this adds the seconds in the file CLOCK_OFFSET_FILE to its wall clock.

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    FILE *file = clock == CLOCK_REALTIME ? fopen(getenv("CLOCK_OFFSET_FILE"), "r") : NULL;
    long offset_s;
    if (file) {
        time->tv_sec += fscanf(file, "%ld", &offset_s) == 1 ? offset_s : 0;
        fclose(file);
    }
    return result;
}
