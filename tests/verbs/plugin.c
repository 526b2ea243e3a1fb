/* A library that only a test's RUNPATH leads to. */
const int plugin_is_loaded = 1;
