// Converts arguments and results by the shape of their types, so that it includes no container
// that the completion would have had to include itself.
#include <type_traits>
#include <utility>

namespace temper {
template <template <class> class Test, class T, class = void> constexpr bool has = false;
template <template <class> class Test, class T> constexpr bool has<Test, T, std::void_t<Test<T>>> = true;
template <class T> using Text = typename T::traits_type;
template <class T> using Map = typename T::mapped_type;
template <class T> using Optional = decltype(std::declval<T>().has_value(), *std::declval<T>());
template <class T> using Tuple = decltype(std::tuple_size<T>::value);
template <class T> using Range = decltype(std::declval<T>().begin());
template <class T> constexpr bool is_integer = std::is_integral_v<T> || std::is_same_v<T, __int128>;

// Found by argument, for tuples that are declared later.
template <int> void get();

template <class T> T decode(const Node& node);

template <class T, std::size_t... I> T decode_tuple(const Node& node, std::index_sequence<I...>) {
    expect(node.kind == Node::list && node.size == sizeof...(I), "a list of another length");
    return T{decode<std::tuple_element_t<I, T>>(node.items[I])...};
}

template <class T> T decode(const Node& node) {
    if constexpr (std::is_same_v<T, bool>) {
        expect(node.kind == Node::word && *node.bytes > '9', "a boolean");
        return *node.bytes == 't';
    } else if constexpr (std::is_same_v<T, char>) {
        expect(node.kind == Node::text && node.size == 1, "one character");
        return *node.bytes;
    } else if constexpr (is_integer<T>) {
        return T(read_integer(node));
    } else if constexpr (std::is_floating_point_v<T>) {
        return T(read_float(node));
    } else if constexpr (std::is_same_v<T, const char*> || std::is_same_v<T, char*>) {
        expect(node.kind == Node::text, "a string");
        return const_cast<char*>(node.bytes);
    } else if constexpr (has<Text, T>) {
        expect(node.kind == Node::text, "a string");
        return T(node.bytes, node.size);
    } else if constexpr (has<Optional, T>) {
        return node.kind == Node::null ? T() : T(decode<typename T::value_type>(node));
    } else if constexpr (has<Tuple, T>) {
        return decode_tuple<T>(node, std::make_index_sequence<std::tuple_size<T>::value>());
    } else if constexpr (has<Map, T>) {
        expect(node.kind == Node::map, "a map");
        T map;
        for (const Node* item = node.items; item != node.items + node.size; item += 2) {
            map.emplace(decode<typename T::key_type>(item[0]), decode<typename T::mapped_type>(item[1]));
        }
        return map;
    } else {
        expect(node.kind == Node::list, "a list");
        T list;
        for (const Node* item = node.items; item != node.items + node.size; item++) {
            list.insert(list.end(), decode<typename T::value_type>(*item));
        }
        return list;
    }
}

template <class T> void encode(const T& value);

template <class T, std::size_t... I> void encode_tuple(const T& value, std::index_sequence<I...>) {
    write("[");
    ((write(I ? ", " : ""), encode(get<I>(value))), ...);
    write("]");
}

template <class T> void encode(const T& value) {
    const char* separator = "";
    if constexpr (std::is_same_v<T, bool>) {
        write(value ? "true" : "false");
    } else if constexpr (std::is_same_v<T, char>) {
        write_text(&value, 1);
    } else if constexpr (is_integer<T>) {
        write_integer(value);
    } else if constexpr (std::is_floating_point_v<T>) {
        write_float(value);
    } else if constexpr (std::is_same_v<T, const char*> || std::is_same_v<T, char*>) {
        write_text(value, __builtin_strlen(value));
    } else if constexpr (has<Text, T>) {
        write_text(value.data(), value.size());
    } else if constexpr (has<Optional, T>) {
        value.has_value() ? encode(*value) : write("null");
    } else if constexpr (has<Map, T>) {
        using Key = typename T::key_type;
        const char* quote = has<Text, Key> || std::is_same_v<Key, char> ? "" : "\"";
        write("{");
        for (const auto& [key, item] : value) {
            write(std::exchange(separator, ", ")), write(quote), encode(key), write(quote);
            write(": "), encode(item);
        }
        write("}");
    } else if constexpr (has<Range, T>) {
        write("[");
        for (const typename T::value_type& item : value) write(std::exchange(separator, ", ")), encode(item);
        write("]");
    } else {
        encode_tuple(value, std::make_index_sequence<std::tuple_size<T>::value>());
    }
}

// Outlives the call, so that a parameter can be any kind of reference.
template <class A> struct Argument {
    std::decay_t<A> value;
    A&& get() { return static_cast<A&&>(value); }
};

template <std::size_t I, class A, class... Rest> struct Nth : Nth<I - 1, Rest...> {};
template <class A, class... Rest> struct Nth<0, A, Rest...> { using type = A; };

template <class R, class... A, class F, std::size_t... I>
void run_with(F function, std::index_sequence<I...>) {
    static F kept = function;
    calls([](const Node& given) {
        expect(given.size == sizeof...(I), "another number of arguments");
        auto call = [&] {
            return kept(Argument<typename Nth<I, A...>::type>{
                decode<std::decay_t<typename Nth<I, A...>::type>>(given.items[I])}.get()...);
        };
        if constexpr (std::is_void_v<R>) call(), write("null");
        else encode(call());
    });
}

// The pointer gives the types. `function` calls by name, so that further parameters keep their defaults.
template <std::size_t N, class R, class... A, class F> void run(R (*)(A...), F function) {
    run_with<R, A...>(function, std::make_index_sequence<N>());
}

template <std::size_t N, class R, class C, class... A, class F> void run(R (C::*)(A...), F function) {
    run_with<R, A...>(function, std::make_index_sequence<N>());
}

template <std::size_t N, class R, class C, class... A, class F> void run(R (C::*)(A...) const, F function) {
    run_with<R, A...>(function, std::make_index_sequence<N>());
}
}  // namespace temper
