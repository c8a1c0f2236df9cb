// Preloaded into a host, this records which writes are not yet synced, without any help from the store.
//
// Before each write to a segment or to `mark`, the bytes that it overwrites are appended to `unsynced/FILE_NAME`, after
// their offset and length as 64-bit integers. A completed sync empties that file. With KILL_AT_WRITE=N, the process
// is killed halfway through its Nth write to a segment. The boot id is read from `boot_id`.

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATH_BYTES = 4096 };

// Returns 0 if writes to `descriptor` are not recorded.
static int get_undo_path(int descriptor, char *undo_path) {
    char link[64], target[PATH_BYTES] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    const char *name = readlink(link, target, sizeof target - 1) > 0 ? strrchr(target, '/') : NULL;
    return name && (strstr(name, ".log") || !strcmp(name, "/mark")) && snprintf(undo_path, PATH_BYTES, "unsynced%s", name);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
    static int segment_write_count;
    char undo_path[PATH_BYTES];
    if (get_undo_path(descriptor, undo_path)) {
        uint64_t *record = calloc(1, 16 + length);
        record[0] = offset, record[1] = length;
        int undo = open(undo_path, O_WRONLY | O_CREAT | O_APPEND, 0600);
        if (pread(descriptor, record + 2, length, offset) < 0 || write(undo, record, 16 + length) < 0) abort();
        close(undo);
        free(record);
        const char *kill_at = getenv("KILL_AT_WRITE");
        if (kill_at && strstr(undo_path, ".log") && ++segment_write_count == atoi(kill_at)) {
            syscall(SYS_pwrite64, descriptor, bytes, length / 2, offset);
            raise(SIGKILL);
        }
    }
    return syscall(SYS_pwrite64, descriptor, bytes, length, offset);
}

static int sync_and_clear_undo(int syscall_number, int descriptor) {
    char undo_path[PATH_BYTES];
    int result = syscall(syscall_number, descriptor);
    if (result == 0 && get_undo_path(descriptor, undo_path)) unlink(undo_path);
    return result;
}

int fdatasync(int descriptor) { return sync_and_clear_undo(SYS_fdatasync, descriptor); }

int fsync(int descriptor) { return sync_and_clear_undo(SYS_fsync, descriptor); }

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return syscall(SYS_openat, AT_FDCWD, strcmp(path, "/proc/sys/kernel/random/boot_id") ? path : "boot_id", flags, mode);
}
