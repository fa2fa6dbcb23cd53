// What tests assert with.
using System;
using System.Collections;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;

namespace Temper
{
    // In tests, Debug and Trace are this.
    public static class Debug
    {
        public static void Assert(bool holds, string? message = null, [CallerLineNumber] int line = 0)
        {
            if (!holds) Host.End($"failed at line {line}. {message}");
        }
    }
}

// Stands in for the part of CompareNETObjects that MBXP's tests use, so that they need no feed.
namespace KellermanSoftware.CompareNetObjects
{
    public record ComparisonResult(bool AreEqual);

    public class CompareLogic
    {
        public ComparisonResult Compare(object? a, object? b) => new(Same(a, b));

        // Types must be the same, so that no equality of the completion's has a say.
        static bool Same(object? a, object? b)
        {
            if (a is null || b is null || a.GetType() != b.GetType()) return a is null && b is null;
            Type type = a.GetType();
            return (a, b) switch
            {
                _ when type.IsPrimitive || type.IsEnum || a is string or decimal => a.Equals(b),
                (IDictionary x, IDictionary y) =>
                    x.Count == y.Count && x.Keys.Cast<object>().All(key => y.Contains(key) && Same(x[key], y[key])),
                (IEnumerable x, IEnumerable y) => Same(x.Cast<object?>().ToArray(), y.Cast<object?>().ToArray()),
                _ => type.GetFields(BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic)
                    .All(field => Same(field.GetValue(a), field.GetValue(b))),
            };
        }

        static bool Same(object?[] a, object?[] b) => a.Length == b.Length && a.Zip(b, Same).All(same => same);
    }
}
