/* The main() of every test program. An argument such as 'send_*' picks tests by name. */
#include "check.h"

#include <fnmatch.h>

static struct CMUnitTest tests[256];
static size_t count;
const char *current_test;

void register_test(const char *name, CMUnitTestFunction function)
{
	tests[count++] = (struct CMUnitTest){ name, function, before_each, after_each, NULL };
}

int main(int argc, char **argv)
{
	const char *pattern = argc > 1 ? argv[1] : "*";
	size_t first = 0;

	while (first < count && fnmatch(pattern, tests[first].name, 0))
		first++;
	if (first == count) {
		print_error("no test is called %s\n", pattern);
		return 1;
	}
	cmocka_set_test_filter(pattern);
	return _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL) != 0;
}
