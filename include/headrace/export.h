/* The libraries hide every symbol that is not marked here. */
#ifndef HEADRACE_EXPORT_H
#define HEADRACE_EXPORT_H

#define HEADRACE_API __attribute__((visibility("default")))
/* For a private class that is nested in an exported one. */
#define HEADRACE_HIDDEN __attribute__((visibility("hidden")))

#endif
