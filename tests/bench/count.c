// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts every instruction of a one-CPU x86-64 guest, by call stack.
 *
 * The guest leaves DIR/kallsyms and DIR/request ("NAME FUNCTION SKIP COUNT"), and goes idle once.
 * The plugin counts from call number SKIP of FUNCTION until COUNT more have been made, and writes
 * DIR/NAME.stacks: COUNT, and then for each call path its instructions, its calls, its thread and
 * its functions from the outermost on.
 *
 * Call stacks follow from the stack pointer alone, so the guest is not disturbed at all.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "qemu.h"

#define KERNEL		0xffff800000000000
#define STACK_SHIFT	14
#define GUARD_SIZE	4096
#define MAX_DEPTH	256
#define MAX_THREADS	1024

struct symbol {
	uint64_t start;
	char *name;		/* "function module" */
};

struct block {
	uint64_t pc;
	unsigned int instructions, request;
	struct symbol *symbol;	/* valid for that request */
};

/* One call path. */
struct node {
	struct symbol *function;
	uint64_t instructions, calls;
	struct node *child, *sibling;
};

struct thread {
	uint64_t stack;
	int depth;
	struct { uint64_t sp; struct node *node; } frames[MAX_DEPTH];
	struct node root;
};

static struct symbol symbols[1 << 19], user = { 0, "(user) " };
static struct thread threads[MAX_THREADS], *thread;
static struct node *here;
static size_t symbol_count, thread_count;
static char *directory, name[128];
static uint64_t marker, marks, skip, count, last_sp;
static unsigned int request;
static struct plugin_u64 is_on;
static void *sp_register;
static struct array *bytes;

static FILE *open_file(const char *stem, const char *suffix, const char *mode)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/%s%s", directory, stem, suffix);
	return fopen(path, mode);
}

static int by_start(const void *a, const void *b)
{
	const struct symbol *x = a, *y = b;

	return x->start == y->start ? strcmp(x->name, y->name) : x->start < y->start ? -1 : 1;
}

static void read_symbols(const char *marker_name)
{
	FILE *file = open_file("kallsyms", "", "r");
	char line[2048], function[1024], module[64], type;
	struct symbol *symbol = symbols;

	while (fgets(line, sizeof(line), file)) {
		module[0] = 0;
		if (sscanf(line, "%lx %c %1023s [%63[^]]", &symbol->start, &type, function,
			   module) < 3)
			continue;
		if (!strchr("tTwW", type) || !strncmp(function, "__pfx_", 6))
			continue;
		if (!strcmp(function, marker_name))
			marker = symbol->start;
		snprintf(line, sizeof(line), "%s %s", function, module);
		free(symbol->name);
		symbol++->name = strdup(line);
	}
	fclose(file);
	symbol_count = symbol - symbols;
	qsort(symbols, symbol_count, sizeof(*symbols), by_start);
}

static struct symbol *find_symbol(uint64_t pc)
{
	size_t low = 0, high = symbol_count;

	if (pc < KERNEL)
		return &user;
	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		*(symbols[middle].start <= pc ? &low : &high) = middle;
	}
	return &symbols[low];
}

/* Two stacks are at least a guard page apart. That of interrupts is not aligned. */
static struct thread *find_thread(uint64_t sp)
{
	uint64_t stack = sp < KERNEL ? 0 : sp >> STACK_SHIFT;
	struct thread *found = threads;

	if (thread && sp - last_sp + GUARD_SIZE < 2 * GUARD_SIZE)
		return thread;
	while (found < threads + thread_count && found->stack != stack)
		found++;
	if (found == threads + thread_count) {
		if (++thread_count > MAX_THREADS)
			abort();
		*found = (struct thread){ stack, 0, { { UINT64_MAX, &found->root } } };
	}
	return found;
}

/* Returns the path of `function`, which has the stack pointer `sp`. */
static struct node *follow(struct symbol *function, uint64_t sp)
{
	struct node **link, *parent;

	thread = find_thread(sp);
	last_sp = sp;
	while (thread->frames[thread->depth].sp < sp)
		thread->depth--;
	/* A tail call keeps its caller on the path. A jump back from a cold part ends here. */
	for (int depth = thread->depth; depth > 0; depth--) {
		if (thread->frames[depth].node->function == function)
			return thread->frames[thread->depth = depth].node;
		if (thread->frames[depth].sp != sp)
			break;
	}
	parent = thread->frames[thread->depth].node;
	for (link = &parent->child; *link && (*link)->function != function;)
		link = &(*link)->sibling;
	if (!*link) {
		*link = calloc(1, sizeof(**link));
		(*link)->function = function;
	}
	if (++thread->depth == MAX_DEPTH)
		abort();
	thread->frames[thread->depth].sp = sp;
	return thread->frames[thread->depth].node = *link;
}

static void write_and_free(FILE *file, struct node *node, size_t index, char *path, size_t len)
{
	while (node) {
		struct node *next = node->sibling;
		size_t end = len + sprintf(path + len, ";%s", node->function->name);

		if (node->instructions)
			fprintf(file, "%lu\t%lu\t%zu\t%s\n", node->instructions, node->calls, index,
				path + 1);
		write_and_free(file, node->child, index, path, end);
		free(node);
		node = next;
	}
}

static void finish(void)
{
	static char path[MAX_DEPTH * 1100];
	FILE *file = open_file(name, ".stacks", "w");

	fprintf(file, "%lu\n", count);
	for (size_t index = 0; index < thread_count; index++)
		write_and_free(file, threads[index].root.child, index, path, 0);
	fclose(file);
	qemu_plugin_u64_set(is_on, 0, false);
}

static uint64_t read_sp(void)
{
	bytes->len = 0;
	qemu_plugin_read_register(sp_register, bytes);
	return *(uint64_t *)bytes->data;
}

static void on_block(unsigned int cpu, void *data)
{
	struct block *block = data;

	if (block->pc == marker && ++marks == skip + count)
		return finish();
	/* The second half of the skipped calls lets the stacks of sleeping threads be seen. */
	if (marks <= skip / 2)
		return;
	if (block->request != request) {
		block->request = request;
		block->symbol = find_symbol(block->pc);
	}
	if (!here || here->function != block->symbol)
		here = follow(block->symbol, block->pc < KERNEL ? 0 : read_sp());
	if (marks >= skip) {
		here->instructions += block->instructions;
		here->calls += block->pc == block->symbol->start;
	}
}

static void on_idle(unsigned int cpu, void *data)
{
	char function[128], path[4096];
	FILE *file;

	if (qemu_plugin_u64_get(is_on, 0))
		return;
	file = open_file("request", "", "r");
	if (!file)
		return;
	if (fscanf(file, "%127s %127s %lu %lu", name, function, &skip, &count) == 4) {
		snprintf(path, sizeof(path), "%s/request", directory);
		unlink(path);
		read_symbols(function);
		request++;
		marks = thread_count = 0;
		thread = NULL;
		here = NULL;
		qemu_plugin_u64_set(is_on, 0, true);
	}
	fclose(file);
}

static void on_translation(uint64_t id, void *tb)
{
	struct block *block = malloc(sizeof(*block));

	*block = (struct block){ qemu_plugin_tb_vaddr(tb), qemu_plugin_tb_n_insns(tb) };
	for (size_t index = 0; index < block->instructions; index++) {
		uint8_t code[4] = {};

		qemu_plugin_insn_data(qemu_plugin_tb_get_insn(tb, index), code, sizeof(code));
		/* HLT or MWAIT. With -icount, QEMU does not call its own hook for idle CPUs. */
		if (code[0] == 0xf4 || !memcmp(code, "\x0f\x01\xc9", 3))
			qemu_plugin_register_vcpu_tb_exec_cb(tb, on_idle, 0, NULL);
	}
	qemu_plugin_register_vcpu_tb_exec_cond_cb(tb, on_block, QEMU_PLUGIN_CB_R_REGS,
						  QEMU_PLUGIN_COND_NE, is_on, false, block);
}

static void on_cpu(uint64_t id, unsigned int cpu)
{
	struct array *list = qemu_plugin_get_registers();
	struct qemu_register *registers = list->data;

	for (size_t index = 0; index < list->len; index++)
		if (!strcmp(registers[index].name, "rsp"))
			sp_register = registers[index].handle;
}

int qemu_plugin_version = 4;

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	if (argc != 1 || strncmp(argv[0], "dir=", 4))
		return 1;
	directory = strdup(argv[0] + 4);
	bytes = g_byte_array_new();
	is_on.scoreboard = qemu_plugin_scoreboard_new(sizeof(uint64_t));
	qemu_plugin_register_vcpu_init_cb(id, on_cpu);
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
	return 0;
}
