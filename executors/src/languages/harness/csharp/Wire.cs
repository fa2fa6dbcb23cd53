// Plain data as bytes, each value with its type. Only the framework's own types are ever made, so no
// code of the completion's comes with them.
using System;
using System.Collections;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Numerics;
using System.Runtime.CompilerServices;

namespace Temper;

static class Wire
{
    static readonly Dictionary<string, Type> Known = new Type[]
    {
        typeof(object), typeof(bool), typeof(char), typeof(string), typeof(sbyte), typeof(byte), typeof(short),
        typeof(ushort), typeof(int), typeof(uint), typeof(long), typeof(ulong), typeof(float), typeof(double),
        typeof(decimal), typeof(BigInteger), typeof(Nullable<>), typeof(KeyValuePair<,>), typeof(List<>),
        typeof(HashSet<>), typeof(SortedSet<>), typeof(Queue<>), typeof(Stack<>), typeof(Dictionary<,>),
        typeof(SortedDictionary<,>), typeof(IEnumerable<>), typeof(ICollection<>), typeof(IList<>),
        typeof(IReadOnlyList<>), typeof(ISet<>), typeof(IDictionary<,>), typeof(Tuple<>), typeof(Tuple<,>),
        typeof(Tuple<,,>), typeof(Tuple<,,,>), typeof(Tuple<,,,,>), typeof(Tuple<,,,,,>), typeof(Tuple<,,,,,,>),
        typeof(ValueTuple<,>), typeof(ValueTuple<,,>), typeof(ValueTuple<,,,>), typeof(ValueTuple<,,,,>),
        typeof(ValueTuple<,,,,,>), typeof(ValueTuple<,,,,,,>),
    }.ToDictionary(type => type.FullName!);

    static readonly Dictionary<string, Type?> Resolved = [];

    public static string Encode(object? value)
    {
        using MemoryStream bytes = new();
        Write(new BinaryWriter(bytes), value);
        return Convert.ToBase64String(bytes.ToArray());
    }

    public static object? Decode(string text) => Read(new BinaryReader(new MemoryStream(Convert.FromBase64String(text))));

    // Gives a collection these items, in the order in which it is to list them.
    public static void Fill(object collection, IEnumerable items)
    {
        if (collection is Array array)
        {
            int[] at = new int[array.Rank];
            foreach (object? item in items)
            {
                array.SetValue(item, at);
                for (int axis = array.Rank - 1; axis >= 0 && ++at[axis] == array.GetLength(axis); axis--) at[axis] = 0;
            }
            return;
        }
        Type type = collection.GetType();
        type.GetMethod("Clear")!.Invoke(collection, null);
        var (push, all) = (type.GetMethod("Push"), items.Cast<object?>());
        var add = push ?? type.GetMethod("Enqueue") ?? type.GetMethod("Add")!;
        foreach (object? item in push is null ? all : all.Reverse())
        {
            if (collection is IList list) list.Add(item);
            else add.Invoke(collection, collection is IDictionary ? Parts(item!) : [item]);
        }
    }

    static void Write(BinaryWriter writer, object? value)
    {
        writer.Write(value is null ? "" : Name(value));
        if (value is null) return;
        if (value is IConvertible or BigInteger)
        {
            // A string may hold half of a surrogate pair.
            string text = Convert.ToString(value, CultureInfo.InvariantCulture)!;
            writer.Write(text.Length);
            foreach (char c in text) writer.Write((ushort)c);
            return;
        }
        object?[] items = value is IEnumerable each ? each.Cast<object?>().ToArray() : Parts(value);
        writer.Write(items.Length);
        foreach (object? item in items) Write(writer, item);
        if (value is not Array array) return;
        for (int axis = 0; axis < array.Rank; axis++) writer.Write(array.GetLength(axis));
    }

    static object? Read(BinaryReader reader)
    {
        string name = reader.ReadString();
        if (name == "") return null;
        Type type = Resolve(name) ?? throw new InvalidDataException(name);
        var indices = Enumerable.Range(0, reader.ReadInt32());
        if (!type.IsArray && !type.IsGenericType)
        {
            return Plain.Scalar(new string(indices.Select(_ => (char)reader.ReadUInt16()).ToArray()), type);
        }
        object?[] items = indices.Select(_ => Read(reader)).ToArray();
        if (!type.IsAssignableTo(typeof(IEnumerable))) return type.GetConstructors()[0].Invoke(items);
        object collection = type.IsArray
            ? Array.CreateInstance(type.GetElementType()!, new int[type.GetArrayRank()].Select(_ => reader.ReadInt32()).ToArray())
            : Activator.CreateInstance(type)!;
        Fill(collection, items);
        return collection;
    }

    // Of a tuple, or of a key with its value.
    static object?[] Parts(object value)
    {
        if (value is ITuple tuple) return Enumerable.Range(0, tuple.Length).Select(index => tuple[index]).ToArray();
        return new[] { "Key", "Value" }.Select(name => value.GetType().GetProperty(name)!.GetValue(value)).ToArray();
    }

    // Any other sequence, such as a query or a subclass, crosses as a list.
    static string Name(object value)
    {
        Type type = value.GetType();
        if (type != typeof(object) && Resolve(type.ToString()) == type) return type.ToString();
        Type? sequence = type.GetInterface("IEnumerable`1");
        string? list = sequence is null ? null : typeof(List<>).MakeGenericType(sequence.GenericTypeArguments).ToString();
        if (list is not null && Resolve(list) is not null) return list;
        throw new NotSupportedException($"a {type} cannot pass between the answer and its tests");
    }

    static Type? Resolve(string name)
    {
        if (Resolved.TryGetValue(name, out Type? type)) return type;
        return Resolved[name] = Type.GetType(name, _ => null, (_, part, _) => Known.GetValueOrDefault(part));
    }
}
