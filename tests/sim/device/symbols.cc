/* Finds each kernel's name and __shared__ variables in the program's own symbol table.
 *
 * A __shared__ variable is compiled as a static with an ABI tag, and its mangled name starts with
 * that of its function. Kernels are flattened, so where that function has no symbol it is a device
 * function, and any kernel may be using the variable. */
#include <cxxabi.h>
#include <fstream>
#include <link.h>
#include <map>
#include <set>
#include <string.h>

#include "tests/sim/device/grid.h"

extern char __executable_start[], _end[]; // NOLINT(bugprone-reserved-identifier): the linker's

namespace sim {
namespace {

struct Symbols {
    std::map<const void *, std::string> functions;
    std::multimap<std::string, Range> shared_by_function; /* "" for device functions */
};

template <typename Item> std::vector<Item> read_items(std::ifstream &file, size_t at, size_t size) {
    std::vector<Item> items(size / sizeof(Item));
    if (!file.seekg((std::streamoff)at).read((char *)items.data(), (std::streamsize)size)) {
        fault("cannot read the program's symbol table");
    }
    return items;
}

/* In "_ZZ<function>E<variable>", the mangled function is "_Z<function>". */
std::string owner(const std::string &variable, const std::set<std::string> &functions) {
    for (size_t end = variable.find('E'); end != std::string::npos;
         end = variable.find('E', end + 1)) {
        if (auto found = functions.find("_Z" + variable.substr(3, end - 3));
            found != functions.end()) {
            return *found;
        }
    }
    return "";
}

Symbols read_symbols() {
    std::ifstream file("/proc/self/exe", std::ios::binary);
    auto header = read_items<ElfW(Ehdr)>(file, 0, sizeof(ElfW(Ehdr)))[0];
    auto sections =
        read_items<ElfW(Shdr)>(file, header.e_shoff, header.e_shnum * sizeof(ElfW(Shdr)));
    char *base = header.e_type == ET_DYN ? __executable_start : nullptr;

    Symbols symbols;
    std::set<std::string> function_names;
    std::vector<std::pair<std::string, Range>> variables;
    for (const auto &section : sections) {
        if (section.sh_type != SHT_SYMTAB) {
            continue;
        }
        const auto &strings = sections[section.sh_link];
        auto names = read_items<char>(file, strings.sh_offset, strings.sh_size);
        for (const auto &symbol : read_items<ElfW(Sym)>(file, section.sh_offset, section.sh_size)) {
            const char *name = &names[symbol.st_name];
            if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
                symbols.functions[base + symbol.st_value] = name;
                function_names.insert(name);
            } else if (strncmp(name, "_Z", 2) == 0 && strstr(name, "B10sim_shared")) {
                variables.push_back({name, {base + symbol.st_value, symbol.st_size}});
            }
        }
    }
    for (const auto &[name, range] : variables) {
        symbols.shared_by_function.insert({owner(name, function_names), range});
    }
    return symbols;
}

std::string demangle(const std::string &name) {
    char *text = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
    std::string readable = text ? text : name;
    free(text);
    return readable;
}

} // namespace

const KernelSymbols &kernel_symbols(const void *function) {
    static const Symbols symbols = read_symbols();
    static std::map<const void *, KernelSymbols> known;
    auto [entry, is_new] = known.try_emplace(function);
    KernelSymbols &kernel = entry->second;
    if (is_new) {
        auto found = symbols.functions.find(function);
        if (found == symbols.functions.end()) {
            fault("a kernel has no symbol: a simulated program must not be stripped");
        }
        kernel.name = demangle(found->second);
        for (const auto &[owner_name, range] : symbols.shared_by_function) {
            if (owner_name == found->second || owner_name.empty()) {
                kernel.shared_variables.push_back(range);
                kernel.static_shared_bytes += owner_name.empty() ? 0 : range.n_bytes;
            }
        }
    }
    return kernel;
}

bool is_in_program_image(const void *address) {
    return address >= __executable_start && address < _end;
}

} // namespace sim
