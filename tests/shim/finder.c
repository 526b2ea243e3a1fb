/*
 * finder HOW FILE SYMBOL: loads a library, and prints the first device and the file that has the
 * symbol. HOW is dlopen, dlmopen, or linked, which loads nothing. own_libraries.sh also builds
 * this as a plugin, whose main() HOW=plugin runs with the arguments that follow.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments)
{
	void *library = RTLD_DEFAULT;
	Dl_info info;

	if (count < 4)
		return 2;
	if (!strcmp(arguments[1], "dlmopen"))
		library = dlmopen(LM_ID_NEWLM, arguments[2], RTLD_NOW);
	else if (strcmp(arguments[1], "linked") != 0)
		library = dlopen(arguments[2], RTLD_NOW);
	if (!strcmp(arguments[1], "plugin"))
		return ((__typeof__(main) *)dlsym(library, "main"))(count - 2, arguments + 2);

	__typeof__(ibv_get_device_list) *get_list = dlsym(library, "ibv_get_device_list");
	__typeof__(ibv_free_device_list) *free_list = dlsym(library, "ibv_free_device_list");
	struct ibv_device **list = get_list ? get_list(NULL) : NULL;

	printf("%s ", list && *list ? list[0]->name : "no device");
	puts(dladdr(dlsym(library, arguments[3]), &info) ? info.dli_fname : "nowhere");
	if (list)
		free_list(list);
	return 0;
}
